from .handles cimport Handle
from .layouts cimport Layout

cdef bint resize_in_place(Handle buffer, Layout layout, bint preserve) except -1
cdef move(Handle buffer, Handle spare, bint preserve)
