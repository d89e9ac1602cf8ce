from .allocator cimport Allocator, Request
from .cache cimport Cache
from .copier cimport Copier
from .heap cimport Heap
from .inventory cimport Inventory
from .opencl cimport Traits, cl_context, cl_device
from .ordering cimport DeviceBlock
from .queues cimport Queue
from .returns cimport Returns
from .system cimport Lock
from .tracker cimport Tracker

# Every pool that is open, or has memory or commands left. Nothing else may free them, least of all
# the end of the interpreter, while a transfer could still be using an array.
cdef list states


cdef class PoolState:
    cdef cl_context context
    cdef cl_device device
    cdef Traits traits
    cdef readonly str device_name
    # As the user gave it.
    cdef readonly object limit
    # A weak reference. The pool closes when nothing refers to its engine any more.
    cdef object engine
    cdef readonly bint is_closed

    # Guards the parts from `cache` to `allocator`, and their blocks, queues and commands.
    cdef Lock lock
    cdef readonly Cache cache
    cdef Inventory inventory
    cdef Tracker tracker
    cdef Returns returns
    cdef Allocator allocator
    cdef readonly Heap heap
    cdef Copier copier
    cdef Queue main_queue
    # Made at first use.
    cdef Queue _private_queue

    cdef void unlock(self) except *
    cpdef void require_open(self) except *
    cdef Queue queue_for(self, wrapper)
    cdef Queue private_queue(self)
    cdef DeviceBlock allocate(self, Request request)
    cdef DeviceBlock reuse(self, Request request, bint takes_busy)
    cdef DeviceBlock grow(self, Request request, bint exact)
    cdef void catch_up(self) except *
    cpdef void drain(self) except *
    cpdef void refresh(self) except *
    cpdef void refresh_pinned(self) except *
    cpdef void close(self) except *
    cpdef bint free_if_done(self) except -1
