cimport cython
from libc.stdint cimport int64_t

from .ordering cimport DeviceBlock


@cython.final
cdef class Peak:
    cdef int64_t nbytes
    # The count of allocations then.
    cdef int64_t reached_at
    # The holdings that were part of it, and have ended since.
    cdef list ended

    cdef note_hand_out(self, int64_t held, int64_t allocations)
    cdef restart(self, int64_t held, int64_t allocations)
    cdef note_take_back(self, DeviceBlock block)
    cdef list holdings(self, list owned)
