cimport cython
from libc.stdint cimport int64_t

from .layouts cimport Element, Layout
from .opencl cimport cl_context, cl_device, cl_kernel

cdef enum Takes:
    # Only what Python has converted.
    TAKES_CONVERTED, TAKES_NUMBER, TAKES_BUFFER, TAKES_IMAGE_2D, TAKES_IMAGE_3D, TAKES_ANY_MEMORY

cdef struct Slot:
    Takes takes
    Element element
    bint is_written
    bint is_triple
    # The largest block that the driver takes for it, or 0 for any.
    size_t most_bytes

cdef struct Geometry:
    int dimensions
    size_t sizes[3]
    size_t local[3]
    size_t offset[3]
    bint has_local
    bint has_offset
    bint is_empty


cdef class CompiledKernel:
    cdef object signature
    # It holds `kernel`.
    cdef object owner
    cdef cl_kernel kernel
    cdef cl_context context
    cdef cl_device device
    # The same kernel on other devices, by their addresses.
    cdef dict siblings
    cdef str name, caller
    cdef tuple labels
    cdef Slot *slots
    # For each parameter, the unusual dtypes that Python has found it to read rightly.
    cdef list dtypes
    cdef bint fits
    cdef size_t most_items
    cdef size_t longest_sides[3]
    cdef size_t required[3]
    cdef bint must_divide

    cdef bint reads(self, Py_ssize_t index, Layout layout, handle) except -1
    cdef bint read_geometry(self, Geometry *geometry, sizes, local, offset, bint rounds) except -1
    cdef void pick_group(self, Geometry *geometry) noexcept


cdef enum ArgumentKind:
    VALUE, LOCAL, SVM


@cython.final
cdef class Argument:
    cdef ArgumentKind kind
    cdef bytes value
    cdef void *address
    cdef int64_t nbytes
