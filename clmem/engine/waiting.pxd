cimport cython

from .opencl cimport Event, Traits, cl_event
from .queues cimport Command
from .state cimport PoolState
from .system cimport Signal


@cython.final
cdef class EventWaiter:
    cdef Event event
    cdef Signal *signal
    cdef bint has_callback
    cdef bint has_ended
    cdef double started
    cdef double spin

    cdef sleep(self)
    cdef void watch(self) noexcept nogil
    cdef bint poll(self) noexcept nogil


cdef EventWaiter new_waiter(cl_event event, Traits *traits)
cdef flush(PoolState state, Command command)
cdef wait_until_retired(PoolState state, Command command, bint raises, bint gives_up=*)
cdef wait(PoolState state, Command command)
cdef wait_for_all(PoolState state, bint gives_up=*)
