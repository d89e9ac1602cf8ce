cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

# OpenCL's scalar types, in the order of `layout.SCALAR_DTYPES`.
cdef enum Element:
    NO_ELEMENT, CHAR, UCHAR, SHORT, USHORT, INT, UINT, LONG, ULONG, HALF, FLOAT, DOUBLE

cdef Element element_named(name) except *
cdef size_t pack_number(Element element, value, uint64_t *packed) except? 0
cdef int64_t plain_integer(value) except? -1


@cython.final
cdef class Layout:
    cdef readonly tuple shape
    cdef readonly cnp.dtype dtype
    cdef int64_t itemsize
    # At most one more than MOST_BYTES, which then never fits.
    cdef int64_t nbytes
    # The scalar type that the dtype is, or is a vector of.
    cdef Element element
    cdef bint is_scalar
    # Worked out at first use.
    cdef tuple _strides

    cdef tuple strides(self)
    cdef Layout reshaped(self, tuple shape, int64_t nbytes)
    cdef Layout with_shape(self, shape)
    cdef bint has_shape(self, shape) except -1
    cdef bint has_shape_of(self, cnp.ndarray array) except -1


cdef Layout layout_of(shape, dtype)
cdef Layout layout_like(cnp.ndarray array)
