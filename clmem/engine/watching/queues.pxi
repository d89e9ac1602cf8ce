# Shows every queue to each pool that has lent memory. OpenCL cannot list them, so each is seen as
# its pyopencl object is made or used.

# CL_QUEUE_ON_DEVICE. The host can put no command on such a queue, not even a marker.
cdef int QUEUE_ON_DEVICE = 1 << 2

# By the address of each `SeenQueue`, oldest first: that of its context, and a second pyopencl
# object of its queue. The program's own takes no weak reference.
cdef dict seen_queues = {}


@cython.final
@cython.no_gc
@cython.internal
cdef class SeenQueue:
    """A pyopencl queue keeps this as `_clmem_seen`, and so is listed for as long as it lives."""

    cdef cl_queue queue
    cdef object key

    def __dealloc__(self):
        seen_queues.pop(self.key, None)


cdef size_t context_of(cl_queue queue) except? 0:
    """pyopencl's query retains it, which Intel refuses once the program has dropped it."""
    cdef cl_context context = NULL
    code = api.GetCommandQueueInfo(queue, QUEUE_CONTEXT, sizeof(context), &context, NULL)
    check(code, "clGetCommandQueueInfo")
    return <size_t>context


cdef cl_queue see_queue(wrapper) except? NULL:
    """Return the driver's queue."""
    cdef SeenQueue seen = getattr(wrapper, "_clmem_seen", None)
    cdef PoolState state
    if seen is not None and seen.key in seen_queues:
        return seen.queue
    if is_forked() or properties_of(address_of(wrapper)) & QUEUE_ON_DEVICE:
        return NULL
    seen = SeenQueue.__new__(SeenQueue)
    seen.queue, seen.key = address_of(wrapper), <size_t><void *>seen
    context = context_of(seen.queue)
    # First, so that a pool that begins to lend meanwhile finds it. An error takes it off again.
    seen_queues[seen.key] = context, diversion_of(WRAP_QUEUE).unwatched(<size_t>seen.queue)
    for state in lending_states(context):
        state.learn_queue(<size_t>seen.queue)
    wrapper._clmem_seen = seen
    return seen.queue


cdef see_existing_queues():
    """Another library may have been given one, and never use it through pyopencl."""
    with warnings.catch_warnings():
        # pyopencl objects to a queue whose `with` block has ended, or whose constructor has failed.
        warnings.simplefilter("ignore")
        for wrapper in gc.get_objects():
            if isinstance(wrapper, CommandQueue):
                with contextlib.suppress(TypeError):
                    see_queue(wrapper)


cdef list lending_states(context=None):
    """Return the open pools that have lent memory, in the context with this address or in any."""
    cdef PoolState state
    return [
        state for state in pool_states()
        if state.fences.has_lent and not state.is_closed
        and (context is None or <size_t>state.context == context)
    ]


cdef list queues_in(context):
    """Return a pyopencl object of each queue in the context with this address, oldest first."""
    # A copy in one step, since a collection may take queues off.
    return [queue for owner, queue in seen_queues.copy().values() if owner == context]


cdef show_queues(PoolState state):
    for queue in queues_in(<size_t>state.context):
        state.learn_queue(queue.int_ptr)


def seen_queue_of(context):
    """Return the oldest queue that a context has, or None."""
    return next(iter(queues_in(context.int_ptr)), None)


def overlook_queues():
    """For tests, which share a context. Each queue is seen again at its next use."""
    seen_queues.clear()
