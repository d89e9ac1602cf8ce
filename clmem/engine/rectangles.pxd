from .handles cimport Handle


cdef struct Rectangle:
    # Its bytes in a row, its rows in a slice, and its slices.
    size_t region[3]
    # In bytes. 0 if there is only one row, or only one slice.
    size_t row_pitch
    size_t slice_pitch


cdef bint find_rectangle(Rectangle *rectangle, Handle handle) except -1
