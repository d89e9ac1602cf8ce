cimport cython
from libc.stdint cimport int64_t

from .handles cimport Handle
from .layouts cimport Layout
from .opencl cimport cl_mem
from .ordering cimport DeviceBlock
from .queues cimport Command, Queue
from .state cimport PoolState
from .tracker cimport WaitList


@cython.final
cdef class Operand:
    # None for a copy of a whole block, to spill it or to bring it back, which is never submitted.
    cdef Handle handle
    # What the handle's layout was when the call was checked.
    cdef Layout layout
    cdef bint is_written
    # Which of a kernel's arguments it is, and how an error names it.
    cdef Py_ssize_t position
    cdef str subject
    # Where it lies. For a handle, these are found under the lock.
    cdef DeviceBlock block
    cdef cl_mem mem
    cdef int64_t start
    cdef int64_t nbytes
    cdef Operand next

    cdef void place(self, cl_mem mem, int64_t start, int64_t nbytes) noexcept
    cdef void redirect(self, Handle handle) noexcept
    cdef bint locate(self) noexcept
    cdef DeviceBlock owned_block(self)
    cdef object changed_error(self)


# A subclass in another module stays out of the collector's sight only if this file says so too.
@cython.no_gc
cdef class Operation:
    cdef PoolState state
    cdef Queue queue
    # A chain, which costs less than a list.
    cdef Operand first
    cdef Operand last
    cdef list gates
    # Whether the caller wants a pyopencl.Event of the command, and that.
    cdef bint shares_event
    cdef object event
    # The last that was enqueued. The next one comes after it, even on an out-of-order queue.
    cdef readonly Command command

    cdef begin(self, PoolState state, Queue queue, list gates)
    cdef void follow(self, Command command, bint shares_event) noexcept
    cdef Operand use(self, Handle handle, Layout layout, bint is_written, str subject)
    cdef Command submit(self)
    cdef bint submit_at_once(self) except -1
    cdef bint meets_claim(self) except -1
    cdef bint attempt(self) except -1
    cdef Operand locate(self)
    cdef bint is_resident(self) noexcept
    cdef bint overwrites(self, Operand operand) noexcept
    cdef set blocks(self)
    cdef enqueue_located(self)
    cdef Command track(self)
    cdef enqueue_and_commit(self, Command command)
    cdef note_uses(self)
    cdef enqueue(self, Command command, WaitList waits)
    cdef tuple label(self)


@cython.no_gc
cdef class Marker(Operation):
    cdef bint is_barrier


@cython.final
cdef class Fill(Operation):
    cdef bytes pattern


cdef list gates_of(PoolState state, wait_for, str caller)
cdef Queue queue_of(Handle handle, wrapper)
cdef Operation enqueue_nothing(PoolState state, Queue queue, list gates)
