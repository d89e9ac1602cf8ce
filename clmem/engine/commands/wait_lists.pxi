# Checks the events that a caller passes as `wait_for`, and makes gates of them.


cdef bint is_iterable(value) except -1:
    return type(value) in (list, tuple) or isinstance(value, Iterable)


cdef list gates_of(PoolState state, wait_for, str caller):
    """Return the gates of a wait list, with their queues flushed, or None if it is empty."""
    if wait_for is None:
        return None
    state.require_open()
    wrappers = list(wait_for) if is_iterable(wait_for) else [False]
    if not all([isinstance(wrapper, (PyopenclEvent, Event)) for wrapper in wrappers]):
        hint = " For a kernel's event, use pool.run()." * any([each is None for each in wrappers])
        raise ArgumentError(
            f"{caller}: wait_for must be a list of pyopencl events, not {wait_for!r}.{hint}"
        )
    return [
        wrapper if type(wrapper) is Event else gate_of(state, address_of(wrapper), caller)
        for wrapper in wrappers
    ] or None


cdef Event gate_of(PoolState state, cl_event event, str caller):
    if owner_of(event, EVENT_CONTEXT) != state.context:
        raise ArgumentError(
            f"{caller}: an event in wait_for belongs to another context. "
            "Wait for it on the host instead."
        )
    cdef cl_int code, status = status_of(event)
    if status < 0:
        raise failed_gate_error(caller, status)
    cdef void *queue = owner_of(event, EVENT_QUEUE) if status > 0 else NULL
    if queue != NULL:
        code = api.Flush(queue)
        # Intel disowns a queue that the user has dropped, but dropping it has flushed it.
        check(0 if code == INVALID_QUEUE else code, "clFlush")
    # A completed event's queue may be gone. With `events_need_queue`, never wait for such a gate.
    cdef Event gate = adopt_event(new_event(queue, &state.traits), event)
    gate.queue, gate.is_user_event = queue, status > 0 and queue == NULL
    if gate.is_user_event:
        cover_other_pools(state)
    return gate


cdef cover_other_pools(PoolState state):
    """They may share a queue with it, and must not have to wait behind its gated command."""
    cdef PoolState other
    for other in pool_states():
        if other is not state and other.context == state.context and other.tracker.is_busy():
            with other.lock:
                other.tracker.cover_all()


cdef object failed_gate_error(str caller, cl_int status):
    return DeviceError(f"{caller}: an event in wait_for has failed with {describe_status(status)}.")
