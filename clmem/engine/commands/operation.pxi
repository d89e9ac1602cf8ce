# The one path of every tracked command, and the commands that need nothing more.


@cython.no_gc
@cython.freelist(16)
@cython.final
cdef class Operand:
    """Memory that a command uses."""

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

    cdef void redirect(self, Handle handle) noexcept:
        self.handle, self.layout = handle, handle.layout

    cdef bint locate(self) noexcept:
        """Find the block, unless the handle has died or changed. Needs the lock."""
        cdef Handle handle = self.handle
        if not handle.is_alive() or handle.layout is not self.layout:
            return False
        self.nbytes = handle.extent()
        if self.nbytes:
            self.block, self.mem = handle.present_block(), handle.present_memory()
            self.start = handle.offset + (0 if self.block is None else self.block.start)
        return True

    cdef DeviceBlock owned_block(self):
        """For an operation whose caller has seen that the handle is not empty."""
        if self.block is None:
            raise ResizedError(ResizedError.TEXT)
        return self.block

    cdef object changed_error(self):
        """Return why it could not be located. Not under the lock."""
        if self.handle.is_alive():
            return ResizedError(ResizedError.TEXT)
        return self.handle.dead_error(self.subject)


@cython.no_gc
cdef class Operation:
    """A checked call that comes down to one command. A subclass gives `enqueue`."""

    cdef PoolState state
    cdef Queue queue
    # A chain, which costs less than a list.
    cdef Operand first
    cdef Operand last
    cdef list gates
    # Whether the caller wants a pyopencl.Event of the command, and that.
    cdef bint returns_event
    cdef object event
    # The last that was enqueued. The next one comes after it, even on an out-of-order queue.
    cdef readonly Command command

    cdef begin(self, PoolState state, Queue queue, list gates):
        self.state, self.queue, self.gates = state, queue, gates

    cdef Operand use(self, Handle handle, Layout layout, bint is_written, str subject):
        cdef Operand operand = Operand.__new__(Operand)
        operand.handle, operand.layout = handle, layout
        operand.is_written, operand.subject = is_written, subject
        if self.last is None:
            self.first = operand
        else:
            self.last.next = operand
        self.last = operand
        return operand

    cdef Command submit(self):
        """Enqueue the command, in its place among those of whoever borrows its blocks."""
        if not self.state.open_borrows:
            return self.submit_alone()
        blocks = self.blocks()
        for block in blocks:
            exchange(block)
        self.submit_alone()
        for block in blocks:
            exchange(block)
        return self.command

    cdef Command submit_alone(self):
        """Enqueue the command, through the recovery ladder if it needs memory first."""
        if not self.submit_at_once():
            engine = self.state.engine()
            engine.ladder.retry_command(engine, self)
        return self.command

    cdef bint submit_at_once(self) except -1:
        """Enqueue the command, and return False instead if it needs memory first."""
        try:
            return not (self.state.waiters and self.meets_claim()) and self.attempt()
        except DriverShortageError:
            return False

    cdef bint meets_claim(self) except -1:
        """Without this, a thread could keep a block busy for ever that another needs to spill."""
        for block in self.blocks():
            if (<DeviceBlock>block).is_claimed:
                return True
        return False

    cdef bint attempt(self) except -1:
        """Enqueue the command, unless it needs a block that is spilled."""
        cdef Operand changed
        self.state.lock.acquire()
        try:
            changed = self.locate()
            if changed is None:
                if not self.is_resident():
                    return False
                self.enqueue_located()
                return True
        finally:
            self.state.lock.release()
        raise changed.changed_error()

    cdef Operand locate(self):
        """Find the blocks, or return an operand that has died or changed. Needs the lock."""
        cdef Operand operand = self.first
        while operand is not None and operand.locate():
            operand = operand.next
        if operand is None:
            self.state.require_open()
        return operand

    cdef bint is_resident(self) noexcept:
        cdef Operand operand = self.first
        while operand is not None and (operand.block is None or not operand.block.is_absent()):
            operand = operand.next
        return operand is None

    cdef bint overwrites(self, Operand operand) noexcept:
        """Return whether the command writes all of an operand's bytes, and reads none."""
        return False

    cdef set blocks(self):
        """Return the blocks that its live handles have now."""
        cdef set blocks = set()
        cdef Operand operand = self.first
        while operand is not None:
            if operand.handle.is_alive() and operand.layout.nbytes:
                blocks.add(operand.handle.present_block())
            operand = operand.next
        blocks.discard(None)
        return blocks

    cdef enqueue_located(self):
        self.command = self.track()

    cdef Command track(self):
        """Needs the lock. If this raises, nothing is enqueued."""
        cdef Command command = new_command(self.queue, self.gates)
        cdef Operand operand = self.first
        while operand is not None:
            if operand.block is not None:
                command.add_block(operand.block, operand.is_written)
            operand = operand.next
        self.enqueue_and_commit(command)
        self.note_uses()
        if self.returns_event:
            self.event = share_event(command.event, self.queue.held, &self.state.traits)
        return command

    cdef enqueue_and_commit(self, Command command):
        cdef tuple label = self.label() if self.state.command_logs else None
        cdef WaitList waits = self.state.tracker.prepare(
            command, self.command, label is not None or self.needs_event()
        )
        cdef double now = 0 if label is None else perf_counter()
        self.enqueue(command, waits)
        self.state.tracker.commit(command)
        if label is not None:
            self.state.log(command.event, command.queue, label, now)

    cdef bint needs_event(self) noexcept:
        """Return whether it is known now that something will wait for the command."""
        return self.returns_event

    cdef note_uses(self):
        cdef Operand operand = self.first
        cdef DeviceBlock block
        while operand is not None:
            block = operand.block
            if block is not None and operand.is_written:
                if not operand.handle.is_inspector:
                    block.is_written = True
                if block.host_copy is not None:
                    block.set_host_copy(None, None)
            if block is not None and self.state.spills:
                self.state.inventory.note_use(block)
            operand = operand.next

    cdef enqueue(self, Command command, WaitList waits):
        """Make the driver call. Needs the lock."""
        raise NotImplementedError

    cdef tuple label(self):
        """Return the command's category, name and bytes, or None to leave it out of timelines."""
        return None


@cython.no_gc
cdef class Marker(Operation):
    cdef bint is_barrier

    cdef bint needs_event(self) noexcept:
        return True

    cdef enqueue(self, Command command, WaitList waits):
        call = api.EnqueueBarrierWithWaitList if self.is_barrier else api.EnqueueMarkerWithWaitList
        check(
            call(self.queue.queue, waits.count, waits.events, waits.event),
            "clEnqueueBarrierWithWaitList" if self.is_barrier else "clEnqueueMarkerWithWaitList",
        )


@cython.no_gc
cdef class Fill(Operation):
    cdef bytes pattern

    cdef bint overwrites(self, Operand operand) noexcept:
        return True

    cdef tuple label(self):
        return "copy", "fill", self.first.nbytes

    cdef enqueue(self, Command command, WaitList waits):
        cdef Operand target = self.first
        check(
            api.EnqueueFillBuffer(
                self.queue.queue, target.mem, <const char *>self.pattern, len(self.pattern),
                target.start, target.nbytes, waits.count, waits.events, waits.event,
            ),
            "clEnqueueFillBuffer",
        )


cdef Queue queue_of(Handle handle, wrapper):
    """Return the queue that a call on a handle names, which is by default the handle's own."""
    return handle.own_queue if wrapper is None else handle.state.queue_for(wrapper)


cdef Operation enqueue_nothing(PoolState state, Queue queue, list gates):
    """Return a marker with an event, for a call that has nothing to do."""
    cdef Marker marker = Marker.__new__(Marker)
    marker.begin(state, queue, gates)
    marker.returns_event = True
    flush(state.tracker, marker.submit())
    return marker
