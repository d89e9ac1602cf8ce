# The large pieces in which host memory is pinned.

cdef int64_t PAGE = 4096


cdef inline int64_t round_up(int64_t nbytes, int64_t multiple) noexcept:
    return (nbytes + multiple - 1) // multiple * multiple


@cython.no_gc
@cython.final
cdef class Chunk:
    """It stays pinned for as long as its heap, an array or a transfer holds it."""

    # A mapped `Memory`, or an array.
    cdef object storage
    cdef char *address
    cdef int64_t size
    # To map and unmap on.
    cdef HeldQueue queue

    def __dealloc__(self):
        if self.queue is not None and self.address != NULL and not (is_forked() or is_finalizing()):
            api.EnqueueUnmapMemObject(
                self.queue.queue, (<Memory>self.storage).mem, self.address, 0, NULL, NULL
            )
            api.Flush(self.queue.queue)

    cdef use_ordinary_memory(self, int64_t size):
        self.storage, self.size = np.empty(size + PAGE, np.uint8), size
        self.address = <char *>round_up(<int64_t>cnp.PyArray_BYTES(self.storage), PAGE)

    cdef Event map(self, cl_context context, int64_t size, Traits *traits):
        """Start to pin, and return the event after which `address` is valid."""
        cdef Event mapped = new_event(self.queue.queue, traits)
        cdef cl_queue queue = self.queue.queue
        cdef cl_int code = 0
        cdef Memory memory = create_buffer(context, READ_WRITE | traits.pinning_flags, size)
        self.storage, self.size = memory, size
        enter_driver()
        with nogil:
            self.address = <char *>api.EnqueueMapBuffer(
                queue, memory.mem, False, MAP_READ_AND_WRITE, 0, size, 0, NULL, &mapped.event, &code
            )
            leave_driver()
        check(code, "clEnqueueMapBuffer")
        check(api.Flush(queue), "clFlush")
        return mapped
