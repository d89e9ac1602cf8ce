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


@cython.no_gc
@cython.final
cdef class Event:
    """One reference to an event. Unlike pyopencl's for a transfer, dropping it never waits."""

    cdef cl_event event
    # Of a gate that was unfinished when it was named: its queue, or whether the host is to end it.
    cdef cl_queue queue
    cdef bint is_user_event
    # Whether another event of the wait list comes after it, so that it need only be watched.
    cdef bint is_implied

    def __dealloc__(self):
        if self.event != NULL and not is_forked():
            api.ReleaseEvent(self.event)


cdef Event retain_event(cl_event event):
    cdef Event owner = Event.__new__(Event)
    check(api.RetainEvent(event), "clRetainEvent")
    owner.event = event
    return owner
