# Finds pinned memory for a request, and pins more if need be. Call it with no lock held.

# After the driver has refused to pin, transfers don't ask it again for this long.
cdef double REFUSAL_SECONDS = 1.0


cdef PinnedRange allocate_pinned(PoolState state, int64_t nbytes, bint is_array, bint insists):
    """Return an owned range, or None if that cannot be had now."""
    cdef Heap heap = state.heap
    cdef unsigned long thread = PyThread_get_thread_ident(), outer
    state.require_open()
    cdef PinnedRange part = heap.carve(nbytes, is_array)
    if part is not None or nbytes > heap.largest:
        return part
    state.refresh_pinned()
    # Pinning is slow, so one thread does it for all.
    while heap.pinner and heap.pinner != thread and not is_finalizing():
        nap()
    part = heap.carve(nbytes, is_array)
    if part is not None or (not insists and perf_counter() - heap.refused_at < REFUSAL_SECONDS):
        return part
    outer, heap.pinner = heap.pinner, thread
    try:
        grow(state, nbytes)
    finally:
        heap.pinner = outer
    return heap.carve(nbytes, is_array)


cdef grow(PoolState state, int64_t nbytes):
    cdef Heap heap = state.heap
    cdef Chunk chunk
    cdef int64_t size
    for exact in (False, True):
        size = heap.make_room(nbytes, exact)
        if not size:
            return
        try:
            chunk = pin(state, size)
        except (DeviceError, MemoryError) as error:
            if exact:
                heap.note_refusal(str(error))
            continue
        state.require_open()
        # A signal handler may have pinned more while this thread was waiting.
        if heap.reserved + size <= heap.limit:
            heap.add(chunk)
        return


cdef Chunk pin(PoolState state, int64_t size):
    cdef Chunk chunk = Chunk.__new__(Chunk)
    if not state.traits.has_own_memory:
        # Pinning would gain nothing, and a map would wait for a free processor.
        chunk.use_ordinary_memory(size)
        return chunk
    with state.lock:  # Its release also drops the chunks that had to make way.
        state.require_open()
        chunk.queue = state.own_queues.private().held
    cdef Event mapped = chunk.map(state.context, size, &state.traits)
    # Even a private queue may have to wait for the device, and Ctrl-C must get through.
    check(wait_untracked([mapped], &state.traits), "clEnqueueMapBuffer")
    return chunk
