"""Reads the usual forms of shapes, dtypes and numbers. Python converts or refuses the others."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport isinf
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from .blocks cimport MOST_BYTES

import numpy as np

from ..layout import SCALAR_DTYPES, checked_layout, describe_layout, element_of

cnp.import_array()

cdef Py_ssize_t MOST_AXES = 32
cdef Py_ssize_t MOST_TYPES = 1024
# By whatever named them: a class, a string or a dtype.
cdef dict types = {}
cdef frozenset NUMPY_INTEGERS = frozenset(np.dtype(code).type for code in "bBhHiIlLqQ")
cdef frozenset NUMPY_REALS = frozenset((np.float16, np.float32, np.float64))


cdef Element element_named(name) except *:
    return NO_ELEMENT if name is None else <Element><int>(list(SCALAR_DTYPES).index(name) + 1)


cdef int64_t plain_integer(value) except? -1:
    """Return a Python or NumPy integer that is not negative, else a negative number."""
    cdef int overflow = 0
    if type(value) is int or type(value) in NUMPY_INTEGERS:
        return PyLong_AsLongLongAndOverflow(value, &overflow)
    return -1


cdef size_t pack_number(Element element, value, uint64_t *packed) except? 0:
    """Store a plain number that `element` can hold, and return its size. Else return 0."""
    cdef int overflow = 0
    cdef long long integer
    cdef double real
    cdef float single
    if type(value) is int or type(value) in NUMPY_INTEGERS:
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return 0
        if CHAR <= element <= ULONG:
            return pack_integer(element, integer, packed)
        real = <double>integer
    elif type(value) is float or type(value) in NUMPY_REALS:
        real = value
    else:
        return 0
    if element == DOUBLE:
        memcpy(packed, &real, 8)
        return 8
    single = <float>real
    memcpy(packed, &single, 4)
    return 4 if element == FLOAT and (isinf(real) or not isinf(single)) else 0


cdef size_t pack_integer(Element element, long long value, uint64_t *packed) noexcept:
    cdef size_t size = 1 << ((element - CHAR) // 2)
    cdef bint is_signed = (element - CHAR) % 2 == 0
    # What is left of a number in range, once its own bits are shifted out, is its sign.
    cdef long long rest = value >> min(63, <int>size * 8 - is_signed)
    cdef uint8_t byte = <uint8_t>value
    cdef uint16_t half = <uint16_t>value
    cdef uint32_t word = <uint32_t>value
    if size == 1:
        memcpy(packed, &byte, 1)
    elif size == 2:
        memcpy(packed, &half, 2)
    elif size == 4:
        memcpy(packed, &word, 4)
    else:
        packed[0] = <uint64_t>value
    return size if rest == 0 or (is_signed and rest == -1) else 0


@cython.no_gc
cdef class DataType:
    def __init__(self, cnp.dtype dtype):
        self.dtype, self.itemsize = dtype, dtype.itemsize
        self.element = element_named(element_of(dtype))
        self.is_scalar = self.element != NO_ELEMENT and (<object>dtype).names is None


@cython.no_gc
@cython.freelist(32)
cdef class Layout:
    """A checked shape and dtype. A resize makes a new one, so each also stands for a lifetime."""

    @property
    def dtype(self):
        return self.type.dtype

    def __str__(self):
        return describe_layout(self.shape, self.type.dtype)


cdef Layout layout_of(shape, dtype):
    cdef Layout layout = Layout.__new__(Layout)
    try:
        layout.type = types.get(dtype)
    except TypeError:  # A dtype that is given as a list or a dict.
        pass
    if layout.type is not None and measure(layout, shape):
        return layout
    extents, checked = checked_layout(shape, dtype)
    layout.type = DataType(checked)
    if not np.dtype(dtype).shape:
        if len(types) >= MOST_TYPES:
            types.clear()
        try:
            types[dtype] = layout.type
        except TypeError:
            pass
    layout.shape = extents
    nbytes = checked.itemsize
    for extent in extents:
        nbytes *= extent
    layout.nbytes = min(nbytes, MOST_BYTES + 1)
    return layout


cdef bint measure(Layout layout, shape) except -1:
    """Fill in the shape and size, if it is a few small integers."""
    cdef tuple extents
    cdef int64_t extent, nbytes = layout.type.itemsize
    cdef bint is_empty = False, is_plain = True
    if type(shape) is tuple:
        extents = <tuple>shape
    else:
        extents = tuple(shape) if type(shape) is list else (shape,)
    for item in extents:
        extent = plain_integer(item)
        if extent < 0 or <double>extent * nbytes > MOST_BYTES:
            return False
        nbytes *= extent or 1
        is_empty |= extent == 0
        is_plain &= type(item) is int
    layout.shape = extents if is_plain else tuple([int(item) for item in extents])
    layout.nbytes = 0 if is_empty else nbytes
    return len(extents) <= MOST_AXES
