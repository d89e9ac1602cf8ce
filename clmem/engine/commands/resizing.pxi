# Resizes a live buffer: within its block, or by giving it another.

cdef int64_t room_in(PoolState state, DeviceBlock block) noexcept:
    if block is None:
        return 0
    # A spilled block gets memory of whatever size it has at its next use.
    return block.capacity or (state.cache.largest if state.spills else block.nbytes)


cdef bint resize_within_block(Handle buffer, Layout layout, bint preserve) except -1:
    """Give a buffer a new layout, if its block can hold that."""
    cdef PoolState state = buffer.state
    cdef DeviceBlock block = buffer.live_block()
    require_resizable(block, layout.nbytes > room_in(state, block))
    with state.lock:
        state.returns.drain()
        block = buffer.block
        if buffer.is_alive():
            if layout.nbytes > room_in(state, block):
                return False
            buffer.set_layout(layout)
            if block is not None:
                state.inventory.resize(block, layout.nbytes, preserve)
            return True
    require_alive(buffer)


@cython.no_gc
@cython.final
@cython.internal
cdef class Move(Copy):
    """Copies what is worth keeping, and trades the blocks under the same hold of the lock."""

    cdef bint preserve

    cdef Command track(self):
        cdef Operand target = self.first, source = self.last
        cdef Command command = None
        self.nbytes = min(target.nbytes, source.nbytes) if self.preserve else 0
        if self.nbytes and source.block.is_written:
            command = Copy.track(self)
        # A release takes no lock, so it may have come during a driver call.
        if source.handle.is_alive():
            source.handle.trade_blocks(target.handle)
        return command


cdef move_to_block(Handle buffer, Handle spare, bint preserve):
    """Give `buffer` the block and layout of `spare`, whose release then returns the old block."""
    cdef Move copy = Move.__new__(Move)
    copy.begin(buffer.state, buffer.own_queue, None)
    copy.use(spare, spare.layout, True, "")
    copy.use(buffer, buffer.layout, False, "")
    copy.preserve = preserve
    copy.submit()
