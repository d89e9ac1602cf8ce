cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

# OpenCL's scalar types, in the order of `layout.SCALAR_DTYPES`.
cdef enum Element:
    NO_ELEMENT, CHAR, UCHAR, SHORT, USHORT, INT, UINT, LONG, ULONG, HALF, FLOAT, DOUBLE

cdef Element element_named(name) except *
cdef size_t pack_number(Element element, value, uint64_t *packed) except? 0
cdef int64_t plain_integer(value) except? -1


cdef class DataType:
    cdef cnp.dtype dtype
    cdef int64_t itemsize
    # The scalar type that it is, or is a vector of.
    cdef Element element
    cdef bint is_scalar


cdef class Layout:
    cdef readonly tuple shape
    cdef DataType type
    # At most one more than MOST_BYTES, which then never fits.
    cdef int64_t nbytes


cdef Layout layout_of(shape, dtype)
