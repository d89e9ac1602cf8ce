# Reads and overwrites spilled blocks where they are, with no copy to the device.

cdef DeviceBlock spilled_block(Handle handle, Layout layout):
    """Return a handle's block if it is spilled, and its host copy has all of its contents."""
    if not (handle.state.cache.spilled and handle.is_alive() and handle.layout is layout):
        return None
    cdef DeviceBlock block = handle.present_block()
    if not layout.nbytes or block.capacity or block.borrows is not None:
        return None
    return block if block.failure is None else None


cdef bint is_all_of(Handle handle, DeviceBlock block) noexcept:
    # Check mode's guards belong to the block too.
    if block is None or handle.state.is_checked or handle.is_strided():
        return False
    return handle.extent() == block.nbytes


cdef cnp.ndarray elements_in(host_copy, int64_t start, Handle handle, Layout layout):
    return np.ndarray(layout.shape, layout.dtype, host_copy, start, handle.strides)


cdef list arrays_in_transfer(Queue queue, PinnedRange pinned):
    """Return the arrays that a read on `queue` must not overtake, or None if `pinned` is one."""
    cdef Command command = queue.first if queue.in_order else None
    cdef list arrays = []
    while command is not None:
        if pinned is not None and command.pinned is pinned:
            return None
        if cnp.PyArray_Check(command.keep):
            arrays.append(command.keep)
        command = command.next
    return arrays


cdef cnp.ndarray contents_of(Handle handle, Layout layout):
    """Return a spilled handle's elements. A host copy never changes, so it needs no lock."""
    cdef DeviceBlock block = spilled_block(handle, layout)
    if block is None:
        return None
    host_copy, start = block.host_copy, block.start + handle.offset
    handle.state.require_open()
    end = block.start + handle.lowest() + handle.extent()
    if host_copy is None or len(host_copy) < end:
        # Nothing has written the rest yet.
        written, host_copy = host_copy, np.zeros(end, np.uint8)
        if written is not None:
            host_copy[: len(written)] = written
    return elements_in(host_copy, start, handle, layout)


cdef object read_on_host(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates):
    """Read into a checked array or a new one, and return it. None leaves that to the device."""
    cdef cnp.ndarray contents = contents_of(handle, layout)
    cdef Marker marker
    if contents is None:
        return None
    # It waits for whatever a read on this queue would come after.
    if gates is not None or queue.in_order:
        marker = Marker.__new__(Marker)
        marker.begin(handle.state, queue, gates)
        wait(handle.state.tracker, marker.submit())
    return copied(handle.state, contents, out)


cdef object start_read_on_host(Handle handle, Layout layout, Queue queue, cnp.ndarray out):
    """Read at once, and return an event for it. None leaves that to the device."""
    cdef PoolState state = handle.state
    cdef cnp.ndarray contents = contents_of(handle, layout)
    if contents is None:
        return None
    with state.lock:
        state.tracker.retire_all()
        arrays = arrays_in_transfer(queue, range_of(out))
        # Out of order, a marker would wait for all earlier commands, and a read for none.
        queue = queue if queue.in_order else state.own_queues.private()
    if arrays is None or any([np.may_share_memory(out, array) for array in arrays]):
        return None
    copied(state, contents, out)
    return copy_event(enqueue_nothing(state, queue, None))


cdef bint write_on_host(Handle handle, Layout layout, cnp.ndarray array) except -1:
    """Replace the contents with a checked array. Return False to leave that to the device."""
    cdef PoolState state = handle.state
    cdef DeviceBlock block = spilled_block(handle, layout)
    if not is_all_of(handle, block):
        return False
    state.require_open()
    old, new = block.host_copy, new_host_copy(state, handle.extent())
    copied(state, array, elements_in(new, 0, handle, layout))
    return replace_host_copy(handle, layout, old, new)


cdef bint replace_host_copy(Handle handle, Layout layout, old, new) except -1:
    """Return False instead if another thread has used the block since its copy was `old`."""
    cdef DeviceBlock block
    with handle.state.lock:
        block = spilled_block(handle, layout)
        if block is None or block.host_copy is not old:
            return False
        block.set_host_copy(new, None)
        block.is_written = True
        return True


def add_zeros(Handle buffer not None, int64_t kept):
    """Zero a spilled buffer from a byte on. Return False to leave that to the device."""
    cdef PoolState state = buffer.state
    cdef Layout layout = buffer.layout
    cdef DeviceBlock block = spilled_block(buffer, layout)
    if not is_all_of(buffer, block):
        return False
    old, new = block.host_copy, np.zeros(layout.nbytes, np.uint8)
    if old is not None:
        kept = min(kept, len(old))
        copied(state, old[:kept], new[:kept])
    return replace_host_copy(buffer, layout, old, new)


def is_written_on_host(Handle handle not None):
    """Return whether a write of the handle would now replace its host copy."""
    return is_all_of(handle, spilled_block(handle, handle.layout))


def unpin_host_copies(PoolState state not None, int64_t nbytes):
    """Move host copies of `nbytes` or more to ordinary memory. Return whether there were any."""
    cdef DeviceBlock block
    cdef int64_t moved = 0
    # Each call looks at every block, so a run of small requests must not make one each.
    nbytes = max(nbytes, state.heap.live // 8)
    for block in list(state.inventory.blocks) if state.spills else ():
        pinned, saver = block.host_copy, block.saver
        if moved < nbytes and pinned is not None and range_of(pinned) is not None:
            if saver is not None:
                wait_until_retired(state.tracker, saver, False)
            ordinary = copied(state, pinned, None)
            moved += len(pinned)
            with state.lock:
                if block.host_copy is pinned:
                    block.set_host_copy(ordinary, saver)
    return moved > 0
