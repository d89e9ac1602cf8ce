# What check mode needs beyond the usual calls: the bytes around a handle, and notes on it.


def whole_block(Handle handle not None, bint may_be_private=False):
    """Return a view of a block with its guards, and where its contents start and end.

    Writes through the view don't count as the user's. With `may_be_private`, its queue is the
    private one if the block is idle. That of a plain block is never the user's.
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
        else:
            queue = state.own_queues.guarding() if block.plain_flags else handle.own_queue
            view.inspect(handle.image, queue)
    return view, block.start, block.start + block.nbytes


def end_painting(Handle view not None):
    """Keep the writes through a view of `whole_block` out of the program's sight and way."""
    cdef PoolState state = view.state
    cdef DeviceBlock block = view.live_block()
    if block is None or block.writer is None:
        return
    if view.own_queue is state.own_queues.private_if_made:
        wait(state.tracker, block.writer)
    elif block.is_lent and not block.plain_flags:
        with state.lock:
            state.returns.order_behind(block)


def mark_write(Handle view not None, queue):
    """Put later commands on a block behind its readers too, among which are its fences."""
    cdef Marker marker = Marker.__new__(Marker)
    marker.begin(view.state, queue_of(view, queue), None)
    marker.use(view, view.layout, True, "")
    marker.submit()


def read_guard(Handle view not None, out, queue):
    """Start a read, and return its command."""
    return start_read(view, view.layout, queue_of(view, queue), out, None)


def lent_blocks(engine, bint unreturned):
    """Return handles that own the returned lent blocks, or else those that are still out.

    Each is fenced, so that a write to it comes after other code's commands on every queue.
    """
    cdef PoolState state = engine.state
    cdef DeviceBlock block
    cdef list blocks
    layout_of(0, np.uint8)  # Any Python code that a dtype needs must run before the lock is held.
    with state.lock:
        state.returns.drain()
        if unreturned:
            blocks = [block for block in state.inventory.owned_blocks() if block.is_lent]
        else:
            blocks = state.returns.unchecked[:]
        for block in blocks:
            state.returns.note_unseen_uses(block)
        if blocks:
            state.returns.fence()
        handles = [handle_for(engine, state, block) for block in blocks]
        for block in blocks if unreturned else ():
            block.owners += 1
        if not unreturned:
            del state.returns.unchecked[:]
        return handles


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
