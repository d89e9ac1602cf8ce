cimport cython
from libc.stdint cimport int64_t

from .opencl cimport Memory
from .ordering cimport DeviceBlock


@cython.final
cdef class LoanWatch:
    # The very dictionary that `Returns` keeps.
    cdef dict known_queues
    cdef bint counts_mappings
    # For each block that was borrowed and is its handle's alone again: markers behind the
    # borrower's commands, and whether it was mapped then. None until there are markers.
    cdef dict ended
    # With no map count, a returned block that looks mapped may only be busy. For each, the markers
    # that will tell.
    cdef dict seemingly_mapped

    cdef bint is_mapped(self, Memory memory) except -1
    cdef note_return(self, DeviceBlock block)
    cdef note_last_loan(self, DeviceBlock block)
    cdef review(self, list mapped)
    cdef review_before_release(self, DeviceBlock block)
    cdef list review_block(self, DeviceBlock block, list markers)
    cdef list mark_queues(self)
    cdef bint is_ending(self, DeviceBlock block) except -1
    cdef int64_t seemingly_mapped_bytes(self) except -1
    cdef close(self)
