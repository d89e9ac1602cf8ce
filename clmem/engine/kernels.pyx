"""What a launch needs to know of a kernel, and arguments that Python has converted for it."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from .layouts cimport element_named, plain_integer
from .opencl cimport address_of, api, check

# Hours of work for any device. PoCL's count of work-groups overflows from here on.
LARGEST_SIZE = 2**44 - 1
cdef int64_t largest_size = LARGEST_SIZE


cdef Takes takes(parameter) except *:
    kind = parameter.kind.name
    if kind == "VALUE" and parameter.count == 1:
        return TAKES_NUMBER
    if kind == "IMAGE" and "image2d_t" in parameter.declaration:
        return TAKES_IMAGE_2D
    if kind == "IMAGE" and "image3d_t" in parameter.declaration:
        return TAKES_IMAGE_3D
    return {"POINTER": TAKES_BUFFER, "UNKNOWN": TAKES_ANY_MEMORY}.get(kind, TAKES_CONVERTED)


cdef int read_sizes(size_t *sizes, value, int64_t least) except -1:
    """Store one to three plain integers, and return how many. Return 0 for anything else."""
    cdef tuple items = value if type(value) is tuple else (value,)
    cdef int64_t size
    if len(items) > 3:
        return 0
    for axis in range(len(items)):
        size = plain_integer(items[axis])
        if not least <= size <= largest_size:
            return 0
        sizes[axis] = size
    return len(items)


cdef class CompiledKernel:
    """Nothing else may set the arguments of its pyopencl kernel.

    A launch sets them and enqueues without letting go of the GIL, so any threads and any pools
    may share it.
    """

    def __init__(self, wrapper, signature):
        cdef int zero = 0
        parameters, limits = signature.parameters, signature.limits
        self.signature, self.wrapper, self.caller = signature, wrapper, f"{signature.name}()"
        self.kernel, self.context = address_of(wrapper), address_of(signature.context)
        self.slots = <Slot *>PyMem_Calloc(len(parameters) + 1, sizeof(Slot))
        if self.slots == NULL:
            raise MemoryError
        for index, parameter in enumerate(parameters):
            self.slots[index] = Slot(
                takes(parameter), element_named(parameter.element), parameter.is_written
            )
        self.labels = tuple([parameter.label for parameter in parameters])
        self.most_items, self.required = limits.most_items, limits.required
        self.must_divide = limits.must_divide
        if signature.has_placeholder:
            check(api.SetKernelArg(self.kernel, 0, sizeof(zero), &zero), "clSetKernelArg")

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef bint read_geometry(self, Geometry *geometry, sizes, local, offset) except -1:
        """Return whether the sizes are plain integers, and ones that the kernel allows."""
        cdef int axis, count = read_sizes(geometry.sizes, sizes, 0)
        cdef double items = 1, group = 1
        geometry.dimensions = count
        geometry.has_local, geometry.has_offset = local is not None, offset is not None
        geometry.local[0] = geometry.local[1] = geometry.local[2] = 1
        if not count or (geometry.has_local and read_sizes(geometry.local, local, 1) != count):
            return False
        if geometry.has_offset and read_sizes(geometry.offset, offset, 0) != count:
            return False
        for axis in range(count):
            items *= geometry.sizes[axis]
            group *= geometry.local[axis]
            if self.must_divide and geometry.sizes[axis] % geometry.local[axis]:
                return False
        for axis in range(3 if geometry.has_local and self.required[0] else 0):
            if geometry.local[axis] != self.required[axis]:
                return False
        geometry.is_empty = items == 0
        return items <= largest_size and group <= self.most_items


def signature_of(CompiledKernel kernel not None):
    return kernel.signature


@cython.no_gc
cdef class Argument:
    """A kernel argument in the driver's own terms. Its maker keeps alive what it points to."""


def value_argument(bytes value not None):
    """Return an argument that is passed as these bytes."""
    cdef Argument argument = Argument()
    argument.kind, argument.value = VALUE, value
    return argument


def local_argument(int64_t nbytes):
    cdef Argument argument = Argument()
    argument.kind, argument.nbytes = LOCAL, nbytes
    return argument


def svm_argument(size_t address):
    cdef Argument argument = Argument()
    argument.kind, argument.address = SVM, <void *>address
    return argument


def memory_argument(memory, int64_t start, int64_t nbytes, bint is_whole):
    """Return an argument for some bytes of a pyopencl buffer."""
    cdef Argument argument = Argument()
    argument.kind, argument.address = MEMORY, address_of(memory)
    argument.start, argument.nbytes, argument.is_whole = start, nbytes, is_whole
    return argument
