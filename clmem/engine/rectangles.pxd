cimport cython
from libc.stdint cimport int64_t

from .layouts cimport Layout

# Where one rectangle lies in one of the two memories of a copy. A pitch of 0 is not needed.
cdef struct Side:
    int64_t start
    size_t origin[3]
    size_t row_pitch
    size_t slice_pitch


@cython.final
cdef class Rectangles:
    cdef Py_ssize_t count
    # The bytes, rows and slices of each.
    cdef size_t region[3]
    # In the first memory and in the second.
    cdef size_t row_pitches[2]
    cdef size_t slice_pitches[2]
    cdef tuple outer_axes

    cdef int64_t bytes_of_each(self) noexcept
    cdef Side side(self, int which, int64_t start, Py_ssize_t number) except *


cdef Rectangles rectangles_between(Layout layout, tuple first_strides, tuple second_strides)
