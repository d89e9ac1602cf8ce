from .opencl cimport Event
from .queues cimport Command


cdef bint has_unfinished_gate(list gates) except -1
cdef bint has_user_event(list gates) except -1
cdef bint is_implied(Event gate, list after) except -1
cdef keep_while_gated(Command failed)
cdef release_failed_events()
