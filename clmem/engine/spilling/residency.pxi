# Brings back the spilled blocks that a command needs, and enqueues it in the same step.
#
# No other thread can spill one of them in between, and none comes back unless all of them can. So
# threads that compete for the device cannot undo each other's work for ever.


cdef bint restore_and_enqueue(Operation operation) except -1:
    """Return whether there was room for the command's blocks, so that it is enqueued now."""
    cdef PoolState state = operation.state
    cdef Operand changed
    cdef bint is_evicting
    while True:
        with state.lock:
            if operation.locate() is None and enqueue_restored(state, operation):
                return True
            changed = operation.locate()
            is_evicting = state.inventory.discarded_bytes > 0
        if changed is not None:
            raise changed.changed_error()
        if not (is_evicting and state.await_discarded()):
            return False


cdef bint enqueue_restored(PoolState state, Operation operation) except -1:
    cdef DeviceBlock block
    cdef dict absent = absent_blocks(state, operation)
    cdef int64_t spare = state.cache.room() - sum([least_capacity(block) for block in absent])
    # These have memory, but not yet their contents.
    cdef list unfilled = []
    if spare < 0:
        return False
    try:
        for block in absent:
            if not restore_with_room(state, block, spare):
                return False
            spare -= block.capacity - least_capacity(block)
            unfilled.append(block)
        for block in absent:
            if absent[block]:
                copy_back(state, block)
                unfilled.remove(block)
        # Their memory is new. And a release takes no lock, so it may have come meanwhile.
        if operation.locate() is not None:
            return False
        operation.enqueue_located()
        return True
    finally:
        # Unless the command was enqueued and so replaced them, their contents are on the host.
        for block in unfilled:
            if block.host_copy is not None:
                state.inventory.spill(block, True)


cdef dict absent_blocks(PoolState state, Operation operation):
    """Return the command's spilled blocks, each with whether its contents must be copied back."""
    cdef dict absent = {}
    cdef Operand operand = operation.first
    cdef DeviceBlock block
    while operand is not None:
        block = operand.block
        if block is not None and block.is_absent():
            if block.capacity:
                state.inventory.spill(block, False)
            # In check mode the guards are needed even then.
            is_replaced = not state.is_checked and operand.nbytes == block.nbytes and (
                operation.overwrites(operand)
            )
            absent[block] = not (is_replaced or block.host_copy is None)
        operand = operand.next
    return absent


cdef bint restore_with_room(PoolState state, DeviceBlock block, int64_t spare) except -1:
    """It may take up to `spare` bytes more than it needs."""
    cdef int64_t least = least_capacity(block), capacity = least
    if state.is_checked:  # It would take any spare capacity for a painted guard.
        spare = 0
    if block.is_growing:
        capacity = min(2 * least, least + spare // 2, state.cache.largest)
    return restore_memory(state, block, capacity, min(size_class(capacity), least + spare))
