# Shows a tracked buffer to other code as a pyopencl array, for the length of a block.
#
# Many libraries ignore an array's offset, and few take gaps. So only a buffer that starts its block
# and has no gaps is lent where it lies. Any other is lent as a temporary, which is merged with it
# before and after each of clmem's commands on the block, before each command on an array that
# overlaps it, and at the end.

cdef str KEPT_TEMPORARY = (
    "This array was a temporary copy of a view, and ended with its borrow() or apply(). "
    "To keep the values, copy() it before that."
)


@cython.no_gc
@cython.final
@cython.internal
cdef class HandOver(Marker):
    """A barrier that counts as a write. With `memory`, it makes that a lease of the block."""

    cdef Lease memory

    cdef Command track(self):
        cdef DeviceBlock block = self.first.owned_block()
        cdef Command barrier = Marker.track(self)
        if self.memory is not None:
            self.memory.layout = block.owner_layout
            self.memory.hold(block)
        return barrier


cdef hand_over(Handle buffer, Queue queue, Lease memory):
    """Put all later commands on a queue behind those on a buffer so far."""
    cdef HandOver barrier = HandOver.__new__(HandOver)
    barrier.begin(buffer.state, queue, None)
    barrier.use(buffer, buffer.layout, True, "")
    barrier.is_barrier, barrier.memory = True, memory
    barrier.submit_alone()


@cython.no_gc
@cython.final
@cython.internal
cdef class HandBack(Marker):
    """The first marker covers the borrower's commands, and the second makes them a write."""

    cdef Command track(self):
        self.state.tracker.fence(self.queue, [self.first.block])
        return Marker.track(self)


cdef hand_back(Lease memory, Queue queue, events):
    """Count all that is on a queue, and `events`, as one write of the block."""
    cdef HandBack marker = HandBack.__new__(HandBack)
    # They may be on other queues. A failed one raises, as it should.
    marker.begin(memory.state, queue, gates_of(memory.state, events, "borrow()"))
    marker.use(memory, memory.layout, True, "")
    require_alive(memory)
    if memory.block.failure is None:
        marker.submit_alone()


@cython.no_gc
@cython.final
@cython.internal
cdef class Merge(Operation):
    """Gives a view and its temporary each element that the other has changed since the last merge.

    The third operand has the elements as they were then.
    """

    cdef StridedKernel kernel

    cdef tuple label(self):
        return "copy", "merge", self.last.nbytes

    cdef enqueue(self, Command command, WaitList waits):
        cdef Operand view = self.first, temporary = view.next, before = self.last
        cdef cl_kernel kernel = self.kernel.merge
        cdef Walk walk
        walk_bytes(&walk, view.layout, view.handle.strides, None)
        walk.to, walk.from_, walk.word_size = view.start, before.start, view.layout.itemsize
        walk.words //= walk.word_size
        walk.run = CPU_RUN if self.state.traits.is_cpu else 1
        check(api.SetKernelArg(kernel, 3, sizeof(cl_mem), &temporary.mem), "clSetKernelArg")
        launch_walk(self, kernel, self.kernel.group_size, view.mem, before.mem, &walk, waits)


@cython.final
@cython.internal
cdef class Borrow(OpenBorrow):
    cdef PoolState state
    cdef object engine, queue_wrapper, array
    cdef Queue queue
    cdef list events
    # The buffer's, which may be spilled if a temporary stands for it.
    cdef DeviceBlock block
    # Holds the block that is lent.
    cdef Lease memory
    # All of the buffer. It outlasts the caller's own view.
    cdef Handle view
    # None unless a temporary stands for the buffer.
    cdef Handle temporary, before
    cdef bint is_listed

    cdef open(self, Handle buffer, queue):
        require_alive(buffer)
        cdef Layout layout = buffer.layout
        self.state, self.engine, self.events = buffer.state, buffer._engine, []
        self.queue_wrapper = queue = buffer.queue_wrapper if queue is None else queue
        self.queue, data = self.state.queue_for(queue), None
        if layout.nbytes:
            self.view, self.block = indexed(Handle, buffer, ...), buffer.present_block()
            if buffer.offset or buffer.is_strided():
                self.make_temporary()
            elif self.block is not None:
                exchange(self.block)
            self.memory = self.engine.borrow(self.temporary or buffer, queue)
            require_alive(buffer)
            if buffer.layout is not layout:
                raise ResizedError(ResizedError.TEXT)
            self.join_others()
            data = lent_buffer(another_lease(self.memory, layout))
        self.array = Array(
            queue, layout.shape, layout.dtype, allocator=buffer._pool, data=data, events=self.events
        )

    cdef make_temporary(self):
        self.temporary = temporary_for(self.view, self.queue_wrapper)
        self.before = temporary_for(self.view, self.queue_wrapper)
        # Not check mode's copy: the borrower may be the first to write.
        new_copy(self.before, self.view, self.queue, None, None, "").submit()
        new_copy(self.temporary, self.before, self.queue, None, None, "").submit()

    cdef join_others(self):
        cdef Borrow other
        for other in self.block.borrows or ():
            if (self.temporary or other.temporary) and self.view.span_meets(other.view):
                self.memory.loan.overlapped = other.memory.loan.overlapped = self.block
        self.block.borrows, self.is_listed = (*(self.block.borrows or ()), self), True
        self.state.open_borrows += 1

    cdef take(self):
        hand_back(self.memory, self.queue, self.events)

    cdef merge(self):
        if self.temporary is None or not self.view.is_alive():
            return
        cdef Merge merge = Merge.__new__(Merge)
        merge.begin(self.state, self.queue, None)
        for handle in (self.view, self.temporary, self.before):
            merge.use(handle, (<Handle>handle).layout, True, "")
        merge.kernel = strided_kernel_of(self.view)
        merge.submit_alone()

    cdef give(self):
        hand_over(self.memory, self.queue, None)

    cdef close(self):
        cdef DeviceBlock block = self.block
        if self.is_listed:
            block.borrows = tuple([x for x in block.borrows or () if x is not self]) or None
            self.state.open_borrows -= 1
        try:
            if self.is_listed and not self.state.is_closed:
                self.engine.end_borrow(self.memory, self.queue_wrapper, self.events)
                self.merge()
                exchange(block)
        finally:
            self.let_go()

    cdef let_go(self):
        cdef Lease lent = None if self.array is None else lease_in(self.array.base_data)
        if self.temporary is not None and lent is not None and not lent.is_released:
            lent.release_note = KEPT_TEMPORARY
            release_wrapper(self.array.base_data, lent)
        for handle in (self.memory, self.view, self.temporary, self.before):
            if handle is not None:
                (<Handle>handle).end()
        self.array = None


@contextlib.contextmanager
def borrowing(Handle buffer not None, queue):
    cdef Borrow borrow = Borrow.__new__(Borrow)
    try:
        borrow.open(buffer, queue)
        yield borrow.array
    finally:
        borrow.close()


cdef require_resizable(DeviceBlock block, bint moves):
    for borrow in () if block is None else block.borrows or ():
        if moves or (<Borrow>borrow).temporary is not None:
            raise ArgumentError(
                f"resize() would {'move the memory' if moves else 'end a view'} that is borrowed. "
                "Resize the buffer before or after the borrow() block."
            )
