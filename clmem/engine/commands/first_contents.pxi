# Writes to a block that is about to be lent. Other code cannot be made to wait for an event.


cdef write_privately(PoolState state, Memory memory, cnp.ndarray contents):
    """Write to idle memory and wait, on a queue that no user's command can hold up."""
    cdef size_t nbytes = cnp.PyArray_NBYTES(contents)
    cdef void *source = cnp.PyArray_DATA(contents)
    cdef Event event = Event.__new__(Event)
    cdef cl_queue queue = NULL
    cdef cl_mem target = memory.mem
    cdef cl_int code
    cdef double now = perf_counter() if state.command_logs else 0
    with state.lock:
        state.require_open()
        event.held_queue = state.own_queues.private().held
        queue = event.held_queue.queue
    enter_driver()
    with nogil:
        code = api.EnqueueWriteBuffer(
            queue, target, True, 0, nbytes, source, 0, NULL, &event.event
        )
        # A blocking write may return as soon as the driver has a copy of the source.
        code = code or api.WaitForEvents(1, &event.event)
        leave_driver()
    check(code, "clEnqueueWriteBuffer")
    if now and not state.is_closed:
        state.log(event.event, state.own_queues.private_if_made, ("copy", "write", nbytes), now)


@cython.no_gc
@cython.final
@cython.internal
cdef class FirstZeros(Fill):
    cdef tuple label(self):
        return "copy", "zeros", self.first.nbytes


cdef write_zeros(Lease memory):
    cdef PoolState state = memory.state
    cdef DeviceBlock block = memory.block
    cdef int64_t start, nbytes = memory.layout.nbytes, step = state.traits.fill_reach
    cdef Queue queue = state.main_queue
    # A sole queue needs no wait, unless a user event may hold the zeros back from a later one.
    is_ordered = state.inventory.sole_queue is not None and not may_have_user_events()
    with state.lock:
        if not (block.was_lent_busy or (is_ordered and not block.plain_flags)):
            queue = state.own_queues.private()
    cdef Handle front = new_view(Handle, memory, layout_of(min(nbytes, step), BYTE), 0)
    cdef Fill fill = FirstZeros.__new__(FirstZeros)
    fill.begin(state, queue, None)
    fill.use(front, front.layout, True, "")
    fill.pattern, front.own_queue = b"\0", queue
    fill.submit()
    start = step
    while start < nbytes:
        layout = layout_of(min(nbytes - start, step), BYTE)
        target = new_view(Handle, memory, layout, start)
        new_copy(target, new_view(Handle, memory, layout, 0), queue, None, None, "").submit()
        start += step
    end_writing(front)


cpdef end_writing(Handle view):
    """Keep the writes so far, which were made on the view's queue, out of other code's way."""
    cdef PoolState state = view.state
    cdef DeviceBlock block = view.live_block()
    if block is None or block.writer is None:
        return
    if view.own_queue is state.own_queues.private_if_made:
        wait(state.tracker, block.writer)
    elif block.is_lent and not (block.has_handle or block.plain_flags):
        with state.lock:
            block.was_lent_busy = True
            state.fences.order_behind(block)
