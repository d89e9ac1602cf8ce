cimport cython

from .allocator cimport Allocator, Request
from .cache cimport Cache
from .copier cimport Copier
from .expiry cimport Expiry
from .heap cimport Heap
from .inventory cimport Inventory
from .opencl cimport Traits, cl_context, cl_device, cl_event
from .ordering cimport DeviceBlock
from .own_queues cimport OwnQueues
from .queues cimport Queue
from .returns cimport Returns
from .strided cimport StridedKernel
from .system cimport Lock
from .tracker cimport Tracker

# Every pool that is open, or has memory or commands left. Nothing else may free them, least of all
# the end of the interpreter, while a transfer could still be using an array.
cdef list states


@cython.final
cdef class PoolState:
    cdef cl_context context
    cdef cl_device device
    cdef Traits traits
    cdef readonly str device_name
    # The addresses of the context and the device, and that name.
    cdef readonly tuple place
    # As the user gave them.
    cdef readonly object limit, host_limit
    # A weak reference. The pool closes when nothing refers to its engine any more.
    cdef object engine
    cdef bint is_checked
    cdef readonly bint tracks
    cdef readonly bint spills
    cdef readonly bint is_closed
    # Whether every lent buffer is a plain one, so that no queue ever waits for another.
    cdef bint lends_plain
    # The requests and commands that are short of device memory, oldest first. The GIL guards this.
    cdef readonly list waiters
    # Those of the timelines that are being recorded. The GIL guards this.
    cdef tuple command_logs

    # Guards the parts from `cache` to `allocator`, and their blocks, queues and commands.
    cdef Lock lock
    cdef readonly Cache cache
    cdef Inventory inventory
    cdef Tracker tracker
    cdef Returns returns
    # None if idle blocks are kept for good.
    cdef Expiry expiry
    cdef object on_empty
    cdef Allocator allocator
    cdef readonly Heap heap
    cdef Copier copier
    # None until a copy needs it.
    cdef StridedKernel strided_kernel
    cdef Queue main_queue
    cdef OwnQueues own_queues
    # The reads of streams whose arrays the user has not been given yet. The GIL guards this.
    cdef set undelivered

    cdef unlock(self)
    cpdef require_open(self)
    cdef log(self, cl_event event, Queue queue, tuple label, double enqueued_at)
    cdef Queue queue_for(self, wrapper)
    cdef Queue take_stream_queue(self)
    cdef note_undelivered(self, list reads)
    cdef note_delivered(self, list reads)
    cdef DeviceBlock allocate(self, Request request)
    cdef DeviceBlock reuse(self, Request request, bint takes_busy)
    cdef DeviceBlock grow(self, Request request, bint exact)
    cdef bint await_discarded(self) except -1
    cdef catch_up(self)
    cdef drain(self)
    cpdef refresh(self)
    cpdef refresh_pinned(self)
    cpdef close(self)
    cdef bint free_if_done(self) except -1
