cimport cython

from .blocks cimport FreeList
from .heap cimport PinnedRange
from .opencl cimport cl_event, cl_int, cl_queue


cdef class Queue


@cython.final
cdef class Command:
    cdef Queue queue
    # NULL once the command is retired, because a retained event holds driver memory.
    cdef cl_event event
    # Its blocks. Those that it writes come first.
    cdef list blocks
    cdef Py_ssize_t write_count
    # The commands, and the caller's events, in its wait list, or None. Intel reports success
    # behind a failed event, so these are asked as well.
    cdef list after
    cdef list gates
    # What must live until it ends.
    cdef object keep
    cdef PinnedRange pinned
    cdef readonly str failure
    cdef bint has_callback
    # Its neighbours on the queue. Only the later one is held.
    cdef void *previous
    cdef Command next

    cdef add_block(self, block, bint is_written)
    cdef hold(self, keep, PinnedRange pinned)
    cdef cl_int failed_status(self) except? -1
    cdef retire(self, str failure, list trash)


cdef Command new_command(Queue queue, list gates)


@cython.final
cdef class Queue:
    # NULL for the one that stands for other pools' queues, which are theirs to flush.
    cdef cl_queue queue
    cdef bint in_order
    # Whether the pool made it, for copies of its own.
    cdef bint is_own
    # Commands in flight: oldest first on an in-order queue, and in no particular order otherwise.
    cdef Command first
    cdef Command last
    cdef Py_ssize_t count
    cdef Py_ssize_t retire_above
    cdef bint is_flushed
    # Released blocks that were meant for this queue: those that are busy on it alone, which it
    # can take at no cost, and those that it would have to wait for.
    cdef FreeList ready
    cdef FreeList busy_elsewhere
    # Once the user has dropped the queue, a marker behind all that they put on it.
    cdef Command last_marker
    # Whether it has been put behind the earlier uses of lent blocks, which a driver may refuse.
    cdef bint is_ordered
    # This many busy blocks are no pile-up: they belong to a stream's rounds in flight.
    cdef Py_ssize_t allowed_busy

    cdef void append(self, Command command) noexcept
    cdef void remove(self, Command command) noexcept
    cdef Command newest_unfailed(self)
    cdef void plan_next_retirement(self) noexcept
    cdef void set_last_marker(self, Command marker) noexcept
    cdef void set_ordered(self, bint is_ordered) noexcept
    cdef void allow_busy_blocks(self, Py_ssize_t count) noexcept
    cdef flush(self)
    cdef bint is_dropped(self) except -1
    cdef void release(self, double grace) noexcept


cdef Queue new_queue(cl_queue address, bint in_order)
cdef Queue retain_queue(cl_queue queue, bint is_own=*)
