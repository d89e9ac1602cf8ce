"""What a launch needs to know of a kernel, and arguments that Python has converted for it."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from .layouts cimport NO_ELEMENT, element_named, plain_integer
from .opencl cimport address_of, api, check

# Hours of work for any device. PoCL's count of work-groups overflows from here on.
LARGEST_SIZE = 2**44 - 1
cdef int64_t largest_size = LARGEST_SIZE
# A group that is picked has up to this many items, and first gets rows of a warp's length.
cdef size_t USUAL_GROUP = 256, WARP = 32


cdef Takes takes(parameter) except *:
    kind = parameter.kind.name
    if kind == "VALUE" and parameter.datatype.lanes == 1 and parameter.converts:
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
    """Nothing else may set the arguments of its kernel object.

    A launch sets them and enqueues without letting go of the GIL, so any threads and any pools
    may share it.
    """

    def __init__(self, owner, signature, dict siblings not None):
        cdef int zero = 0
        parameters, limits = signature.parameters, signature.limits
        self.signature, self.owner = signature, owner
        self.name, self.caller = signature.name, f"{signature.name}()"
        self.kernel, self.context = address_of(owner), address_of(signature.context)
        self.device, self.siblings = address_of(signature.device), siblings
        self.slots = <Slot *>PyMem_Calloc(len(parameters) + 1, sizeof(Slot))
        if self.slots == NULL:
            raise MemoryError
        for index, parameter in enumerate(parameters):
            self.slots[index] = Slot(
                takes(parameter),
                element_named(parameter.datatype.element),
                parameter.is_written,
                parameter.datatype.lanes == 3,
                signature.constant_share if parameter.declaration.startswith("constant ") else 0,
            )
        self.dtypes = [set() for _ in parameters]
        self.labels = tuple([parameter.label for parameter in parameters])
        self.most_items, self.required = limits.most_items, limits.required
        self.fits, self.longest_sides = limits.fits, limits.longest_sides
        self.must_divide = limits.must_divide
        if signature.has_placeholder:
            check(api.SetKernelArg(self.kernel, 0, sizeof(zero), &zero), "clSetKernelArg")

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef bint reads(self, Py_ssize_t index, Layout layout, handle) except -1:
        """Return whether a pointer parameter reads this memory rightly."""
        cdef Slot *slot = &self.slots[index]
        if not (slot.is_triple and layout.shape and layout.shape[-1] == 3):
            # Numbers go with any struct, since they have no fields to compare.
            if layout.element != NO_ELEMENT and (
                layout.element == slot.element or (layout.is_scalar and slot.element == NO_ELEMENT)
            ):
                return True
            if layout.dtype in <set>self.dtypes[index]:
                return True
        if self.signature.parameters[index].misreading(handle):
            return False
        self.dtypes[index].add(layout.dtype)
        return True

    cdef bint read_geometry(self, Geometry *geometry, sizes, local, offset, bint rounds) except -1:
        """Return whether the sizes are plain integers, and ones that the kernel allows."""
        cdef int axis, count = read_sizes(geometry.sizes, sizes, 0)
        cdef double items = 1, group = 1
        cdef size_t rest
        for axis in range(count):
            items *= geometry.sizes[axis]
        geometry.dimensions, geometry.is_empty = count, items == 0
        geometry.has_local = local is not None or (items != 0 and (rounds or self.required[0] != 0))
        geometry.has_offset = offset is not None
        geometry.local[0] = geometry.local[1] = geometry.local[2] = 1
        if not count or (local is not None and read_sizes(geometry.local, local, 1) != count):
            return False
        if geometry.has_offset and read_sizes(geometry.offset, offset, 0) != count:
            return False
        if local is None and geometry.has_local:
            self.pick_group(geometry)
        for axis in range(count if geometry.has_local else 0):
            group *= geometry.local[axis]
            rest = geometry.sizes[axis] % geometry.local[axis]
            if rest and rounds:
                geometry.sizes[axis] += geometry.local[axis] - rest
            elif rest and self.must_divide:
                return False
        for axis in range(3 if geometry.has_local and self.required[0] else 0):
            if geometry.local[axis] != self.required[axis]:
                return False
        return self.fits and items <= largest_size and group <= self.most_items

    cdef void pick_group(self, Geometry *geometry) noexcept:
        """Take the required size. Or double the sides in turn, until they cover the global size."""
        cdef size_t room = min(self.most_items, USUAL_GROUP), side = 1
        cdef int axis
        for axis in range(geometry.dimensions if self.required[0] else 0):
            geometry.local[axis], room = self.required[axis], 0
        while room > 1 and side < USUAL_GROUP:
            for axis in range(geometry.dimensions):
                while room > 1 and geometry.local[axis] < min(
                    2 * side if axis else max(2 * side, WARP),
                    geometry.sizes[axis],
                    self.longest_sides[axis] // 2 + 1,
                ):
                    geometry.local[axis] *= 2
                    room //= 2
            side *= 2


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
