# Owners of one reference to a driver's object.


cdef void release_blocking(Unary release, void *target) noexcept:
    """Release a driver's object, unless it is better left to the operating system."""
    if target != NULL and not (is_forked() or is_finalizing()):
        enter_driver()
        # NVIDIA waits for the running kernel here, so the GIL must be free.
        with nogil:
            release(target)
            leave_driver()


@cython.no_gc
@cython.final
cdef class Memory:
    """One reference to a buffer or an image. Dropping it may block, so not under a lock."""

    cdef cl_mem mem
    cdef int64_t size

    def __dealloc__(self):
        release_blocking(api.ReleaseMemObject, self.mem)

    cdef cl_uint count(self, cl_uint query) except? 0:
        cdef cl_uint count = 0
        query_memory(self.mem, query, sizeof(count), &count)
        return count

    cdef void release_now(self) noexcept:
        """For a sub-buffer, whose release does not block."""
        api.ReleaseMemObject(self.mem)
        self.mem = NULL


cdef Memory create_buffer(cl_context context, cl_flags flags, int64_t size):
    cdef cl_int code = 0
    cdef Memory memory = Memory.__new__(Memory)
    memory.mem, memory.size = api.CreateBuffer(context, flags, size, NULL, &code), size
    check(code, "clCreateBuffer")
    return memory


cdef Memory retain_memory(cl_mem mem):
    cdef Memory memory = Memory.__new__(Memory)
    check(api.RetainMemObject(mem), "clRetainMemObject")
    memory.mem = mem
    return memory


# The address of each HeldQueue, by that of its queue.
cdef dict held_queues = {}


@cython.no_gc
@cython.final
cdef class HeldQueue:
    """clmem's one reference to a queue, so that the driver's count shows when no other is left.

    Dropping the last may wait for the queue's commands.
    """

    cdef cl_queue queue

    def __dealloc__(self):
        if held_queues.get(<size_t>self.queue) == <size_t><void *>self:
            del held_queues[<size_t>self.queue]
        release_blocking(api.ReleaseCommandQueue, self.queue)


cdef HeldQueue hold_queue(cl_queue queue):
    if <size_t>queue in held_queues:
        return <HeldQueue><void *><size_t>held_queues[<size_t>queue]
    cdef HeldQueue held = HeldQueue.__new__(HeldQueue)
    check(api.RetainCommandQueue(queue), "clRetainCommandQueue")
    held.queue, held_queues[<size_t>queue] = queue, <size_t><void *>held
    return held


@cython.no_gc
@cython.final
cdef class Event:
    """One reference to an event, which may be dropped under a lock."""

    cdef cl_event event
    # See `Traits.events_need_queue`.
    cdef HeldQueue held_queue
    # For `status_despite_reset`. The last is None or a DriverWait.
    cdef bint hides_resets
    cdef double on_device_since
    cdef object driver_wait
    # Of a gate that was unfinished when it was named: its queue, or whether the host is to end it.
    cdef cl_queue queue
    cdef bint is_user_event
    # Whether another event of the wait list comes after it, so that it need only be watched.
    cdef bint is_implied

    def __dealloc__(self):
        if self.event != NULL and not is_forked():
            api.ReleaseEvent(self.event)
        if self.held_queue is not None and held_lock != NULL:
            (<Lock>held_lock).drop_later(self.held_queue)


cdef void *owner_of(cl_event event, int query) except? NULL:
    cdef void *owner = NULL
    check(api.GetEventInfo(event, query, sizeof(owner), &owner, NULL), "clGetEventInfo")
    return owner


cdef Event new_event(cl_queue queue, Traits *traits):
    """Return an owner for an event of `queue`, which is NULL for a user event."""
    cdef Event owner = Event.__new__(Event)
    owner.hides_resets = traits.hides_resets
    if traits.events_need_queue and queue != NULL:
        owner.held_queue = hold_queue(queue)
    return owner


cdef Event retain_event(cl_event event, Traits *traits):
    """The event's queue must be alive."""
    cdef cl_queue queue = owner_of(event, EVENT_QUEUE) if traits.events_need_queue else NULL
    return adopt_event(new_event(queue, traits), event)


cdef Event adopt_event(Event owner, cl_event event):
    check(api.RetainEvent(event), "clRetainEvent")
    owner.event = event
    return owner


cdef Event new_marker(cl_queue queue, Traits *traits):
    """Enqueue a marker that is not tracked as a command."""
    cdef Event marker = new_event(queue, traits)
    enqueue_marker(queue, 0, NULL, &marker.event)
    return marker
