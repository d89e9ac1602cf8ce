# What check mode needs beyond the usual calls: the bytes around a handle, and notes on it.


def whole_block(Handle handle not None, bint may_be_private=False):
    """Return a view of a block with its guards, and where its contents start and end.

    Writes through the view don't count as the user's. With `may_be_private`, its queue is the
    private one if the block is idle. That of a lent block is the user's only if no other is known,
    since it waits for them all.
    """
    cdef PoolState state = handle.state
    require_alive(handle)
    cdef DeviceBlock block = handle.present_block()
    # Where it may move at any moment, the guards take only the bytes that move with it.
    size = saved_size(state, block) if state.spills or not block.capacity else block.memory.size
    layout = layout_of(size, np.uint8) if handle.image is None else handle.layout
    cdef Handle view = new_view(Handle, handle, layout, -block.start)
    with state.lock:
        if may_be_private and not (block.is_unfenced or block.is_in_use()):
            view.inspect(handle.image, state.own_queues.private())
        elif block.plain_flags or (not block.has_handle and state.inventory.sole_queue is None):
            view.inspect(handle.image, state.own_queues.guarding())
        else:
            view.inspect(handle.image, handle.own_queue)
    return view, block.start, block.start + block.nbytes


def mark_write(Handle view not None, queue):
    """Put later commands on a block behind its readers too, among which are its fences."""
    cdef Marker marker = Marker.__new__(Marker)
    marker.begin(view.state, queue_of(view, queue), None)
    marker.use(view, view.layout, True, "")
    marker.submit()


def read_guard(Handle view not None, out, queue):
    """Start a read, and return its command."""
    return start_read(view, view.layout, queue_of(view, queue), out, None)


def lent_blocks(engine, str which):
    """Return leases of lent blocks: the "returned" ones, "all" others, or those that were "used".

    Each is fenced, so that a write to it comes after other code's commands on every queue.
    """
    cdef PoolState state = engine.state
    cdef DeviceBlock block
    cdef Loan loan
    cdef list loans
    with state.lock:
        state.returns.drain()
        loans = list(state.loans.unchecked) if which == "returned" else state.loans.take_used()
        if which == "all":
            loans = [block.loan for block in state.inventory.blocks if block.loan is not None]
        for loan in loans:
            state.fences.note_unseen_uses(loan.block)
        if loans:
            state.fences.fence()
        return [lease_of(engine, state, loan.block) for loan in loans]


def is_plain(Handle handle not None):
    return handle.block is not None and handle.block.plain_flags != 0


@cython.no_gc
@cython.final
@cython.internal
cdef class MoveToFront(Operation):
    cdef Memory memory

    cdef enqueue(self, Command command, WaitList waits):
        cdef DeviceBlock block = self.first.owned_block()
        if not block.start:  # Another thread was quicker.
            enqueue_marker(self.queue.queue, waits.count, waits.events, waits.event)
            return
        self.memory = self.state.allocator.create_memory(block.capacity, None)
        check(
            api.EnqueueCopyBuffer(
                self.queue.queue, block.memory.mem, self.memory.mem, block.start, 0, block.nbytes,
                waits.count, waits.events, waits.event,
            ),
            "clEnqueueCopyBuffer",
        )
        command.hold(block.memory, None)
        block.memory, block.start = self.memory, 0


def drop_front_guard(Handle handle not None, queue):
    """Move a block's contents to offset 0, which is where other code looks."""
    cdef MoveToFront move = MoveToFront.__new__(MoveToFront)
    move.begin(handle.state, queue_of(handle, queue), None)
    move.use(handle, handle.layout, True, "")
    move.submit()
