cimport cython
from libc.stdint cimport int64_t

from .layouts cimport Element
from .opencl cimport cl_context, cl_kernel

cdef enum Takes:
    # Only what Python has converted.
    TAKES_CONVERTED, TAKES_NUMBER, TAKES_BUFFER, TAKES_IMAGE_2D, TAKES_IMAGE_3D, TAKES_ANY_MEMORY

cdef struct Slot:
    Takes takes
    Element element
    bint is_written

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
    # The pyopencl.Kernel that holds `kernel`.
    cdef object wrapper
    cdef cl_kernel kernel
    cdef cl_context context
    cdef str caller
    cdef tuple labels
    cdef Slot *slots
    cdef size_t most_items
    cdef size_t required[3]
    cdef bint must_divide

    cdef bint read_geometry(self, Geometry *geometry, sizes, local, offset) except -1


cdef enum ArgumentKind:
    VALUE, LOCAL, SVM, MEMORY


@cython.final
cdef class Argument:
    cdef ArgumentKind kind
    cdef bytes value
    cdef void *address
    cdef int64_t start
    cdef int64_t nbytes
    # Whether it is all of a buffer, which may then be passed beside other wrappers of it.
    cdef bint is_whole
