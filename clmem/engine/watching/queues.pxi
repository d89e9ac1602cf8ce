# Shows every queue to each pool that has lent memory. OpenCL cannot list them, so each is seen as
# its pyopencl object is made or used.

# CL_QUEUE_ON_DEVICE. The host can put no command on such a queue, not even a marker.
cdef int QUEUE_ON_DEVICE = 1 << 2

# The addresses of each `SeenQueue`'s context and queue, by its own address, oldest first.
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
    seen_queues[seen.key] = context, <size_t>seen.queue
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


cdef show_queues(PoolState state):
    for queue in queues_in(<size_t>state.context):
        state.learn_queue(queue)


def queues_in(context):
    """Yield the address of each queue of a context, oldest first, that is alive at that moment."""
    for key, entry in seen_queues.copy().items():
        if entry[0] == context and seen_queues.get(key) is entry:
            yield entry[1]


def seen_queue_of(context):
    """Return a new pyopencl object of the oldest queue that a context has, or None."""
    for queue in queues_in(context.int_ptr):
        return cl.CommandQueue.from_int_ptr(queue)


def overlook_queues():
    """For tests, which share a context. Each queue is seen again at its next use."""
    seen_queues.clear()
