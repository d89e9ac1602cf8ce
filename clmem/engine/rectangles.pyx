"""The rectangles of a copy between memories with gaps, in the driver's terms."""

cimport cython

import functools

from ..rectangles import cut
from ..strides import c_strides


@cython.no_gc
cdef class Rectangles:
    """It never changes, so a loop's copies share it."""

    def __init__(self, tuple shape, itemsize, tuple first, tuple second):
        packed = c_strides(shape, itemsize)
        width, inner, self.outer_axes = cut(shape, itemsize, first or packed, second or packed)
        rows, slices = (*inner, (1, 0, 0), (1, 0, 0))[:2]
        self.region[0], self.region[1], self.region[2] = width, rows[0], slices[0]
        self.count = 1
        self.row_pitches, self.slice_pitches = rows[1:], slices[1:]
        for axis in self.outer_axes:
            self.count *= axis[0]

    cdef int64_t bytes_of_each(self) noexcept:
        return self.region[0] * self.region[1] * self.region[2]

    cdef Side side(self, int which, int64_t start, Py_ssize_t number) except *:
        """Return a rectangle of the first or the second memory, which begins at `start`."""
        cdef Side side
        cdef int64_t extent
        cdef size_t rest
        for axis in reversed(self.outer_axes):
            extent = axis[0]
            start += number % extent * <int64_t>axis[1 + which]
            number //= extent
        side.start = rest = start
        side.row_pitch, side.slice_pitch = self.row_pitches[which], self.slice_pitches[which]
        side.origin[2] = rest // side.slice_pitch if side.slice_pitch else 0
        rest -= side.origin[2] * side.slice_pitch
        side.origin[1] = rest // side.row_pitch if side.row_pitch else 0
        side.origin[0] = rest - side.origin[1] * side.row_pitch
        return side


cdef object cached = functools.lru_cache(1024)(Rectangles)


cdef Rectangles rectangles_between(Layout layout, tuple first_strides, tuple second_strides):
    """Strides of None mean no gaps. Return None if neither memory has any. Not under a lock."""
    if first_strides is None and second_strides is None:
        return None
    return cached(layout.shape, layout.itemsize, first_strides, second_strides)
