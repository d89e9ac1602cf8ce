# Moves a live block's contents to the host, and back.
#
# A block gives up its memory only once it is out of use and its host copy is known to be whole, and
# it keeps that copy until it is next written. So a copy that is refused or fails loses nothing. The
# copies run on the pool's own queues and wait for no other command, so none can hold them up.

# Host copies leave this much pinned memory for staging, without which even a small write waits.
cdef int64_t LIMIT_PER_STAGING = 16
cdef int64_t MOST_FOR_STAGING = 128 << 20


cdef int64_t least_capacity(DeviceBlock block) noexcept:
    return max(block.nbytes, 1)


cdef int64_t saved_size(PoolState state, DeviceBlock block) noexcept:
    """Return the bytes that move with a block: its contents, and check mode's guards."""
    if block.image is not None:
        return block.nbytes
    return state.allocator.padded(least_capacity(block))


cdef bint is_ready_to_move(PoolState state, DeviceBlock block) noexcept:
    """Return whether an owned block is on the device, and in use by nothing but its own saving."""
    return block.has_handle_alone() and block.capacity and not (
        block.is_lent or block.is_unfenced or block.is_used_beyond(state.own_queues.private_if_made)
    )


cdef object new_host_copy(PoolState state, int64_t nbytes):
    """Return pinned bytes if there is room for them, else ordinary ones. Not under the lock."""
    cdef PinnedRange pinned = None
    cdef Heap heap = state.heap
    cdef int64_t for_staging = min(heap.limit // LIMIT_PER_STAGING, MOST_FOR_STAGING)
    if not heap.waiters and heap.live + nbytes + for_staging <= heap.limit:
        pinned = allocate_pinned(state, nbytes, True, False)
    return np.empty(nbytes, BYTE) if pinned is None else pinned.as_array((nbytes,), BYTE)


cdef save(PoolState state, DeviceBlock block, array):
    """Start to fill `array`, as the block's host copy. Needs the lock."""
    block.set_host_copy(array, copy_block(state, block, array, len(array), False))
    block.saver.queue.flush()


cdef bint spill_if_saved(PoolState state, DeviceBlock block, bint keeps_memory) except -1:
    """Spill a block, unless it has been used since it was saved. Needs the lock."""
    if not is_ready_to_move(state, block) or block.is_in_use() or block.needs_saving():
        return False
    state.inventory.spill(block, keeps_memory)
    return True


cdef require_success(Command copy):
    if copy.failure is not None:
        raise DeviceError(
            f"A copy that was to make room on the device failed with {copy.failure}. "
            "Its buffer is unharmed."
        )


cdef bint should_save(PoolState state, DeviceBlock block) noexcept:
    return is_ready_to_move(state, block) and block.needs_saving()


cdef save_if_idle(PoolState state, DeviceBlock block):
    with state.lock:
        nbytes = saved_size(state, block) if should_save(state, block) else 0
    if not nbytes:
        return
    array = new_host_copy(state, nbytes)
    with state.lock:
        if should_save(state, block) and nbytes == saved_size(state, block):
            save(state, block, array)


cdef spill_blocks(PoolState state, list blocks, list next_blocks):
    """Spill `blocks`, and start to save `next_blocks`. Those that are in use are passed over."""
    cdef DeviceBlock block
    cdef Command saver
    for block in blocks:
        save_if_idle(state, block)
    try:
        for block in next_blocks:
            save_if_idle(state, block)
    except (DriverShortageError, MemoryError):
        pass  # The request that needs them will try again.
    for block in blocks:
        saver = block.saver
        if saver is not None:
            wait_until_retired(state.tracker, saver, False)
            require_success(saver)
        with state.lock:
            spill_if_saved(state, block, True)


cdef bint restore_memory(PoolState state, DeviceBlock block, int64_t least, int64_t most) except -1:
    """Give a spilled block memory, but not yet its contents, if there is room. Needs the lock."""
    cdef Request request = new_request(least, least, None, block.image)
    request.spilled, request.most, request.is_exact = block, most, True
    return state.allocator.acquire(request) is not None


cdef Command copy_back(PoolState state, DeviceBlock block):
    """Start to copy the contents into memory that the block has just got. Needs the lock."""
    # A resize may have changed the block's size since it was saved.
    cdef int64_t nbytes = min(len(block.host_copy), saved_size(state, block))
    return copy_block(state, block, block.host_copy, nbytes, True)


cdef refit(PoolState state, DeviceBlock block):
    """Spill a block and bring it back with no spare capacity, unless it is in use.

    If the driver refuses the new memory, the block stays spilled until its next use.
    """
    cdef Command copy = None
    with state.lock:
        if is_ready_to_move(state, block) and least_capacity(block) < block.capacity:
            copy = move_to_exact_block(state, block)
    if copy is not None:
        wait_until_retired(state.tracker, copy, False)
        require_success(copy)
        with state.lock:
            if block.writer is copy and not state.spills:
                block.set_host_copy(None, None)


cdef Command move_to_exact_block(PoolState state, DeviceBlock block):
    """The lock is held throughout, so no other thread sees the block spilled or takes its room."""
    if block.needs_saving():
        save(state, block, np.empty(saved_size(state, block), BYTE))
    if block.saver is not None:
        finish_under_lock(state, block.saver)
    if not spill_if_saved(state, block, False):
        return None
    state.lock.resume_collector()
    state.inventory.release_discarded()
    state.lock.pause_collector()
    if not restore_memory(state, block, least_capacity(block), least_capacity(block)):
        return None
    try:
        return None if block.host_copy is None else copy_back(state, block)
    except BaseException:
        state.inventory.spill(block, True)
        raise


cdef finish_under_lock(PoolState state, Command command):
    while not state.tracker.retire_through(command):
        state.lock.resume_collector()
        enter_driver()
        with nogil:
            api.WaitForEvents(1, &command.event)
            leave_driver()
        state.lock.pause_collector()
    require_success(command)
