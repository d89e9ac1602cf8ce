"""A queue's commands in flight. The pool's lock guards every field but `allowed_busy`."""

cimport cython

from .opencl cimport (
    QUEUE_OUT_OF_ORDER,
    QUEUE_REFERENCE_COUNT,
    Event,
    api,
    check,
    cl_flags,
    cl_uint,
    properties_of,
    release_blocking,
    status_of,
)
from .system cimport sleep

# Finished commands are retired in batches: asking about one that is still running costs as much
# as half a launch.
cdef Py_ssize_t BATCH = 64


@cython.no_gc
@cython.freelist(64)
cdef class Command:
    """One enqueued command. It is *retired* once it is known to have ended."""

    cdef add_block(self, block, bint is_written):
        self.blocks.append(block)
        if is_written:
            self.blocks[-1] = self.blocks[self.write_count]
            self.blocks[self.write_count] = block
            self.write_count += 1

    cdef hold(self, keep, PinnedRange pinned):
        self.keep, self.pinned = keep, pinned
        if pinned is not None:
            pinned.begin_transfer()

    cdef cl_int failed_status(self) except? -1:
        """Return the negative status of the command or of an event in its wait list, else 0."""
        cdef cl_int status = 0 if self.event == NULL else min(0, status_of(self.event))
        for gate in self.gates or ():
            status = min(status, status_of((<Event>gate).event))
        for earlier in self.after or ():
            if (<Command>earlier).event != NULL:
                status = min(status, status_of((<Command>earlier).event))
        return status

    cdef retire(self, str failure, list trash):
        """Let go of everything. What may run Python code or block as it is dropped is trash."""
        api.ReleaseEvent(self.event)
        self.event, self.failure = NULL, failure
        self.queue.remove(self)
        if self.keep is not None:
            trash.append(self.keep)
        if self.pinned is not None:
            self.pinned.end_transfer()
            if self.pinned.heap.is_closed:
                trash.append(self.pinned)
        self.blocks = self.after = self.gates = self.keep = self.pinned = None


cdef Command new_command(Queue queue, list gates):
    cdef Command command = Command.__new__(Command)
    command.queue, command.blocks, command.gates = queue, [], gates
    return command


@cython.no_gc
cdef class Queue:
    """What a pool knows about one queue. It holds a reference of its own until `release`."""

    cdef void append(self, Command command) noexcept:
        if self.last is None:
            self.first, command.previous = command, NULL
        else:
            self.last.next, command.previous = command, <void *>self.last
        self.last, self.is_flushed = command, False
        self.count += 1

    cdef void remove(self, Command command) noexcept:
        cdef Command previous = None if command.previous == NULL else <Command>command.previous
        if command.next is None:
            self.last = previous
        else:
            command.next.previous = command.previous
        if previous is None:
            self.first = command.next
        else:
            previous.next = command.next
        command.next = None
        self.count -= 1

    cdef Command newest_unfailed(self):
        """Return the last command, in order, that has not failed, unless that one has ended."""
        cdef Command command = self.last
        while command is not None:
            status = status_of(command.event)
            if status >= 0:
                return command if status else None
            command = None if command.previous == NULL else <Command>command.previous
        return None

    cdef void plan_next_retirement(self) noexcept:
        # Out of order, the sweep from end to end is paid for by doubling the backlog.
        self.retire_above = (self.count if self.in_order else 2 * self.count) + BATCH

    cdef void set_last_marker(self, Command marker) noexcept:
        self.last_marker = marker

    cdef void set_ordered(self, bint is_ordered) noexcept:
        self.is_ordered = is_ordered

    cdef void allow_busy_blocks(self, Py_ssize_t count) noexcept:
        self.allowed_busy = count

    cdef flush(self):
        if self.count and not self.is_flushed and self.queue != NULL:
            check(api.Flush(self.queue), "clFlush")
            self.is_flushed = True

    cdef bint is_dropped(self) except -1:
        """The driver's count, unlike a wrapper's life, also sees the user's other wrappers."""
        cdef cl_uint count = 0
        check(
            api.GetCommandQueueInfo(self.queue, QUEUE_REFERENCE_COUNT, sizeof(count), &count, NULL),
            "clGetCommandQueueInfo",
        )
        return count == 1

    cdef void release(self, double grace) noexcept:
        """This may block, so not under the lock."""
        cdef cl_queue queue = self.queue
        self.queue = NULL
        self.last_marker = None
        if grace and queue != NULL and not self.in_order:
            with nogil:
                sleep(grace)
        release_blocking(api.ReleaseCommandQueue, queue)


cdef Queue new_queue(cl_queue address, bint in_order):
    cdef Queue queue = Queue.__new__(Queue)
    queue.queue, queue.in_order = address, in_order
    queue.ready, queue.busy_elsewhere, queue.retire_above = FreeList(), FreeList(), BATCH
    return queue


cdef Queue retain_queue(cl_queue address, bint is_own=False):
    cdef cl_flags properties = properties_of(address)
    check(api.RetainCommandQueue(address), "clRetainCommandQueue")
    cdef Queue queue = new_queue(address, not properties & QUEUE_OUT_OF_ORDER)
    queue.is_own = is_own
    return queue
