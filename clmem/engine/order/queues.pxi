# A queue's commands in flight. The pool's lock guards every field but `allowed_busy`.

# Finished commands are retired in batches: asking about one that is still running costs as much
# as half a launch. Each batch has at least one command with an event.
cdef Py_ssize_t BATCH = 64


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Command:
    """One enqueued command. It is *retired* once it is known to have ended."""

    cdef Queue queue
    # The event that shows its end: its own, or else that of the next command on its in-order queue
    # that has one. It is NULL until there is such a command, and once this one is retired.
    cdef cl_event event
    cdef bint owns_event
    cdef bint is_retired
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
    # Whether it is a marker that only stands for other code's commands.
    cdef bint is_fence
    # Whether a reset of the device has ended it, which its event does not show.
    cdef bint is_lost
    # Its neighbours on the queue. Only the later one is held.
    cdef void *previous
    cdef Command next

    cdef Command earlier(self):
        return None if self.previous == NULL else <Command>self.previous

    cdef add_block(self, block, bint is_written):
        self.blocks.append(block)
        if is_written:
            self.blocks[-1] = self.blocks[self.write_count]
            self.blocks[self.write_count] = block
            self.write_count += 1

    cdef hold(self, keep, PinnedRange pinned):
        self.keep, self.pinned = keep, pinned
        if pinned is not None:
            pinned.transfers += 1

    cdef cl_int status(self) except? -1:
        """Like `status_of`. With no event to ask, it counts as running."""
        if self.is_lost:
            return DEVICE_RESET
        return 1 if self.event == NULL else status_of(self.event)

    cdef cl_int failed_status(self) except? -1:
        """Return the negative status of the command or of an event in its wait list, else 0."""
        cdef cl_int status = min(0, self.status())
        for gate in self.gates or ():
            status = min(status, status_of((<Event>gate).event))
        for earlier in self.after or ():
            if not (<Command>earlier).is_retired:
                status = min(status, (<Command>earlier).status())
        return status

    cdef retire(self, str failure, Lock lock):
        if self.owns_event:
            api.ReleaseEvent(self.event)
        self.event, self.is_retired, self.failure = NULL, True, failure
        self.queue.unlink(self)
        self.queue.completed += 1
        if self.keep is not None:
            lock.drop_later(self.keep)
        if self.pinned is not None:
            self.pinned.end_transfer()
            if self.pinned.heap.is_closed:
                lock.drop_later(self.pinned)
        self.blocks = self.after = self.gates = self.keep = self.pinned = None


cdef Command new_command(Queue queue, list gates):
    cdef Command command = Command.__new__(Command)
    command.queue, command.blocks, command.gates = queue, [], gates
    return command


@cython.final
@cython.no_gc
cdef class Queue:
    """What a pool knows about one queue. It holds a reference of its own until `release`."""

    # NULL for the one that stands for other pools' queues, which are theirs to flush.
    cdef cl_queue queue
    cdef HeldQueue held
    cdef bint in_order
    # Whether the pool made it, for copies of its own.
    cdef bint is_own
    # Whether its commands follow fences, so that any queue can hold them back.
    cdef bint follows_fences
    # See `Traits.queue_grace`.
    cdef double grace

    # How many commands it has been given, and how many of them are retired.
    cdef int64_t submitted
    cdef int64_t completed
    # Commands in flight: oldest first on an in-order queue, and in no particular order otherwise.
    cdef Command first
    cdef Command last
    cdef Py_ssize_t retire_above
    cdef bint is_flushed
    # Each command gets an event until this many have been submitted.
    cdef int64_t events_until
    # Its record of progress: the command that was seen to be next, and when by the `clock`.
    cdef Command awaited
    cdef double awaited_since
    # None, or the wait that would show a reset and the commands that it would have lost.
    cdef DriverWait driver_wait
    cdef list suspects

    # Released blocks that were meant for this queue: those that are busy on it alone, which it
    # can take at no cost, and those that it would have to wait for.
    cdef FreeList ready
    cdef FreeList busy_elsewhere
    # This many busy blocks are no pile-up: they belong to a stream's rounds in flight.
    cdef Py_ssize_t allowed_busy
    # Once the user has dropped the queue, a marker behind all that they put on it.
    cdef Command last_marker
    # Whether it has been put behind the earlier uses of the blocks that were lent while busy.
    cdef bint is_ordered
    # Whether it is known to be on the pool's device, and not only in its context.
    cdef bint is_usable

    cdef inline int64_t in_flight(self) noexcept:
        return self.submitted - self.completed

    cdef void add(self, Command command) noexcept:
        """Its event, if it has one, stands for the commands before it that have none."""
        cdef Command earlier = self.last
        command.owns_event = command.event != NULL
        while command.owns_event and earlier is not None and earlier.event == NULL:
            earlier.event, earlier = command.event, earlier.earlier()
        self.link(command)
        self.submitted, self.is_flushed = self.submitted + 1, False

    cdef void link(self, Command command) noexcept:
        if self.last is None:
            self.first, command.previous = command, NULL
        else:
            self.last.next, command.previous = command, <void *>self.last
        self.last = command

    cdef void unlink(self, Command command) noexcept:
        cdef Command previous = command.earlier()
        if command.next is None:
            self.last = previous
        else:
            command.next.previous = command.previous
        if previous is None:
            self.first = command.next
        else:
            previous.next = command.next
        command.next = None

    cdef bint next_needs_event(self) noexcept:
        return self.submitted < self.events_until or (self.submitted + 1) % BATCH == 0

    cdef bint lacks_event(self) noexcept:
        """Return whether no event would show the end of its last command."""
        return self.last is not None and self.last.event == NULL

    cdef void give_events_for_a_while(self) noexcept:
        """Call when a command's end had to be known. That is likely to recur, and a marker also
        waits for all that was enqueued between the command and it.
        """
        self.events_until = max(self.events_until, self.submitted + BATCH)

    cdef double seconds_stalled(self) except? -1:
        """Return for how long it has been seen to wait for the same command. 0 if it is empty."""
        if self.first is None:
            return 0
        if self.awaited is None or self.awaited.is_retired:
            self.awaited, self.awaited_since = self.first, clock.now()
            return 0
        return clock.now() - self.awaited_since

    cdef Command newest_unfailed(self):
        """Return the last command, in order, that has not failed, unless that one has ended."""
        cdef Command command = self.last
        while command is not None:
            status = command.status()
            if status >= 0:
                return command if status else None
            command = command.earlier()
        return None

    cdef void plan_next_retirement(self) noexcept:
        # Out of order, the sweep from end to end is paid for by doubling the backlog.
        self.retire_above = (1 if self.in_order else 2) * self.in_flight() + BATCH

    cdef flush(self):
        if self.in_flight() and not self.is_flushed and self.queue != NULL:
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

    def release(self):
        """This may block, so not under the lock."""
        cdef HeldQueue held = self.held
        self.queue, self.held = NULL, None
        self.last_marker = self.awaited = self.driver_wait = self.suspects = None
        if self.grace and held is not None and not self.in_order:
            with nogil:
                sleep(self.grace)


cdef Queue new_queue(cl_queue address, bint in_order):
    cdef Queue queue = Queue.__new__(Queue)
    queue.queue, queue.in_order = address, in_order
    queue.ready, queue.busy_elsewhere, queue.retire_above = FreeList(), FreeList(), BATCH
    queue.events_until = 0 if in_order else INT64_MAX
    return queue


cdef Queue retain_queue(cl_queue address, bint is_own=False):
    cdef cl_flags properties = properties_of(address)
    cdef Queue queue = new_queue(address, not properties & QUEUE_OUT_OF_ORDER)
    queue.held, queue.is_own = hold_queue(address), is_own
    # Other queues wait for the pool's own copies, and a timeline asks whether earlier ones run.
    if is_own or properties & QUEUE_PROFILING:
        queue.events_until = INT64_MAX
    return queue
