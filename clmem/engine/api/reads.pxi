# Reads into new arrays that are started now, and waited for later.

@cython.no_gc
@cython.final
cdef class Read:
    """It holds no device memory, and does not keep the pool open."""

    cdef PoolState state
    cdef cnp.ndarray array
    # None if the array is filled already.
    cdef Command command
    # The status of a failed event in the command's wait list, once `is_over` has seen it.
    cdef cl_int failed_status

    cpdef cnp.ndarray result(self):
        """Return the array once it is filled. Raise DeviceError if its contents are lost."""
        if self.failed_status:
            raise failure_error(describe_status(self.failed_status))
        if self.command is not None:
            wait(self.state.tracker, self.command)
        return self.array

    def is_over(self):
        """Return whether `result` is known to return or raise at once."""
        cdef Command command = self.command
        if command is None or command.is_retired:
            return True
        if command.queue.in_order and command.gates is None and command.after is None:
            return False
        with self.state.lock:
            # A look at an out-of-order queue does not reach all of its commands.
            if self.state.tracker.retire_through(command):
                return True
            # NVIDIA passes a failure on to the commands that wait for it only later.
            self.failed_status = command.failed_status()
            return self.failed_status != 0

    def watch(self):
        """Make sure that the read runs, and that the worker learns of its end."""
        if self.command is None:
            return
        with self.state.lock:
            if not self.command.is_retired:
                self.command.queue.flush()
            if not self.command.is_retired and self.state.traits.uses_callbacks:
                # If the driver refuses, the worker's slow looks will do.
                set_callback(self.command.event, worker_hurry)
            else:
                set_signal(worker_hurry)

    cdef int64_t pinned_bytes(self) except -1:
        cdef PinnedRange pinned = range_of(self.array)
        return 0 if pinned is None else pinned.capacity

    cdef unpin(self):
        try:
            self.result()
        except DeviceError:  # It is raised again in its turn.
            if not (self.command.is_retired or self.is_over()):
                raise
        self.array = copied(self.state, self.array, None)


cdef Read new_read(Handle handle, Queue queue, list gates):
    """Enqueue a read, with no flush."""
    while True:
        require_alive(handle)
        try:
            return read_with_layout(handle, handle.layout, queue, gates)
        except ResizedError:
            pass


cdef Read read_with_layout(Handle handle, Layout layout, Queue queue, list gates):
    cdef Read read = Read.__new__(Read)
    cdef cnp.ndarray contents = contents_of(handle, layout) if gates is None else None
    read.state = handle.state
    if contents is not None:
        read.array = copied(read.state, contents, None)
    else:
        read.array = new_result(read.state, layout)
        if layout.nbytes:
            read.command = start_read(handle, layout, queue, read.array, gates)
    return read


def unpin_undelivered(PoolState state not None, int64_t nbytes):
    """Move streams' results to ordinary memory, if that may make room. Return whether any moved."""
    cdef list reads = [read for read in list(state.undelivered) if (<Read>read).pinned_bytes()]
    cdef int64_t held = sum([(<Read>read).pinned_bytes() for read in reads])
    if state.heap.live - held + nbytes > state.heap.limit:
        return False
    for read in reads:
        (<Read>read).unpin()
    return bool(reads)
