from .opencl cimport Event, Traits, cl_event
from .queues cimport Command
from .state cimport PoolState
from .system cimport Signal


cdef class Waiter:
    cdef Event event
    cdef Signal *signal
    cdef bint has_callback
    cdef bint has_ended
    cdef double started
    cdef double spin

    cdef void sleep(self) except *
    cdef void watch(self) noexcept nogil
    cdef bint poll(self) noexcept nogil


cdef Waiter new_waiter(cl_event event, Traits *traits)
cdef void flush(PoolState state, Command command) except *
cdef void wait(PoolState state, Command command) except *
cdef void wait_for_all(PoolState state) except *
