# One item of a stream: its uploads, its step and its reads, and the queues that they take.

# Up to this size, a copy costs less than the wait between two queues does.
cdef int64_t SMALL_COPY = 64 << 10
# These are passed on as they are, both to a step and from it.
cdef tuple HOST_VALUES = (type(None), str, np.generic, numbers.Number, os.PathLike)
cdef str HOST_KINDS = "a number, text, a path, None, or a tuple or dict of those"


@cython.final
cdef class CopyQueues:
    """One stream's own, so that a round that is stuck or fails holds up no other stream."""

    cdef PoolState state
    # Taken at first use.
    cdef Queue _upload
    cdef Queue _download

    cdef Queue upload(self):
        if self._upload is None:
            self._upload = self.state.take_stream_queue()
        return self._upload

    cdef Queue download(self):
        if self._download is None:
            self._download = self.state.take_stream_queue()
        return self._download

    cdef put_back(self):
        for queue in (self._download, self._upload):
            if queue is not None:
                self.state.own_queues.put_back(queue)


cdef CopyQueues new_copy_queues(PoolState state):
    cdef CopyQueues queues = CopyQueues.__new__(CopyQueues)
    queues.state = state
    return queues


cdef Round new_round(Engine engine, cls, CopyQueues queues, list earlier, bint device_lags):
    cdef Round made = Round.__new__(Round)
    made.engine, made.cls, made.queues, made.device_lags = engine, cls, queues, device_lags
    made.uploads, made.sends, made.reads = [], [], []
    made.uploads_in_flight = len(earlier) * len((<Round>earlier[-1]).uploads) if earlier else 0
    return made


@cython.final
cdef class Round:
    """Once it has started, it holds no device memory and uses no array of the source."""

    cdef Engine engine
    cdef object cls
    cdef CopyQueues queues
    cdef bint device_lags
    # Of this round and of the earlier ones in flight.
    cdef Py_ssize_t uploads_in_flight
    cdef list uploads
    # The commands that copy straight from the source's arrays.
    cdef list sends
    cdef list reads
    # What the step returned, with a `Read` in place of each handle.
    cdef object outcome
    # Its last read or, with nothing to read, a marker. A step may return another pool's buffer.
    cdef Command last
    cdef PoolState last_state
    cdef bint is_large
    cdef int64_t device_bytes
    cdef int64_t pinned_bytes

    cdef start(self, step, bint spreads, item):
        cdef PoolState state = self.engine.state
        cdef Marker marker
        try:
            given = self.upload(item, 0)
            self.wait_for_sends()
            if spreads and isinstance(item, dict):
                self.outcome = self.read(step(**as_keywords(given)), 0)
            elif spreads and isinstance(item, tuple):
                self.outcome = self.read(step(*given), 0)
            else:
                self.outcome = self.read(step(given), 0)
            if self.last is None:
                marker = Marker.__new__(Marker)
                marker.begin(state, state.main_queue, None)
                self.last, self.last_state = marker.submit(), state
                flush(state.tracker, self.last)
        except Exception:
            self.wait_for_sends()
            raise
        finally:
            for handle in self.uploads:
                (<Handle>handle).release_with_note(
                    "map() releases an input when its step returns. To keep one, copy() it."
                )
        state.undelivered.update(self.reads)

    cdef wait_for_sends(self):
        """The step, the source and the consumer may each change an array as soon as they run."""
        for command in self.sends:
            wait(self.engine.state.tracker, <Command>command)

    cdef upload(self, item, int depth):
        if type(item) is not cnp.ndarray:
            if isinstance(item, (tuple, dict)):
                return same_kind(item, [self.upload(x, deeper(depth)) for x in members_of(item)])
            if isinstance(item, Handle) or isinstance(item, HOST_VALUES):
                return passed_on(item)
        cdef cnp.ndarray array = as_array(item, "map()")
        cdef int64_t nbytes = cnp.PyArray_NBYTES(array)
        if array is not item and array.dtype.hasobject:
            raise ArgumentError(
                f"map() cannot upload {type(item).__name__}. An item may be an array, clmem's "
                f"device memory, {HOST_KINDS}."
            )
        self.device_bytes += nbytes
        self.pinned_bytes += nbytes
        self.is_large |= nbytes > SMALL_COPY
        self.uploads_in_flight += 1
        # A second queue costs the host time, and so pays only if the device lags. But the host
        # waits for a copy straight from the array, which must not stand behind a kernel.
        if self.may_copy_apart(nbytes):
            if self.device_lags or not is_staged(self.engine.state, array):
                return self.upload_apart(array)
        self.uploads.append(self.engine.upload(self.cls, array, None, None))
        return self.uploads[-1]

    cdef Handle upload_apart(self, array):
        cdef Queue queue = self.queues.upload()
        cdef Handle handle = self.engine.blank(self.cls, layout_like(array), None)
        queue.allowed_busy = self.uploads_in_flight
        self.engine.give_block(handle, 0, False, queue)
        self.uploads.append(handle)
        cdef Command command = start_send(handle, handle.layout, queue, array, None)
        if command is not None:
            self.sends.append(command)
            see_started(handle.state, command)
        return handle

    cdef read(self, value, int depth):
        if isinstance(value, Handle):
            return self.read_handle(<Handle>value)
        if isinstance(value, (tuple, dict)):
            return same_kind(value, [self.read(x, deeper(depth)) for x in members_of(value)])
        if isinstance(value, PyopenclArray):
            # A later round may write to it, and nothing would make that wait for a read.
            queue = value.queue if is_pools_queue(value.queue, self.engine) else None
            return self.read_handle(copy_of_array(self.engine, self.cls, value, queue))
        if cnp.PyArray_Check(value) or isinstance(value, HOST_VALUES):
            return passed_on(value)
        raise ArgumentError(
            f"map(): the step returned {type(value).__name__}. It may return clmem's device "
            f"memory, a pyopencl or NumPy array, {HOST_KINDS}."
        )

    cdef Read read_handle(self, Handle handle):
        cdef int64_t nbytes = handle.layout.nbytes
        cdef bint is_ours = handle.state is self.engine.state
        cdef Read read
        require_alive(handle, "What the step of map() returned")
        if is_ours and self.may_copy_apart(nbytes) and (self.device_lags or self.sends):
            read = new_read(handle, self.queues.download(), None)
        else:
            read = (<Engine>handle._engine).begin_read(handle, None, None)
        if read.command is not None:
            self.last, self.last_state = read.command, read.state
            see_started(read.state, read.command)
        if is_ours:
            self.reads.append(read)
        for upload in self.uploads:
            if upload is handle:
                break
        else:
            self.device_bytes += nbytes
        self.pinned_bytes += nbytes
        self.is_large |= nbytes > SMALL_COPY
        return read

    cdef bint may_copy_apart(self, int64_t nbytes) noexcept:
        # Check mode must see each call, and waits for every kernel anyway.
        return nbytes > SMALL_COPY and not self.engine.state.is_checked

    cdef bint another_would_fit(self) noexcept:
        """Return whether a round like this one would get its memory without waiting for any."""
        cdef PoolState state = self.engine.state
        if state.cache.room() < self.device_bytes:
            return False
        return not state.traits.has_own_memory or (
            state.heap.live + self.pinned_bytes <= state.heap.limit
        )

    cdef bint is_retired(self) noexcept:
        return self.last.is_retired

    cdef bint try_retire(self) except -1:
        """Retire it and the commands ahead of it if it has ended, and return whether it has."""
        self.last_state.lock.acquire()
        try:
            return self.last_state.tracker.retire_up_to(self.last)
        except DeviceError:  # The wait for it will say so, in its turn.
            return False
        finally:
            self.last_state.lock.release()

    cdef finish(self):
        wait(self.last_state.tracker, self.last)
        return arrays_of(self.outcome)

    cdef forget(self):
        self.queues.state.undelivered.difference_update(self.reads)


cdef as_keywords(item):
    for key in item:
        if not isinstance(key, str):
            raise ArgumentError(
                f"map() passes a dict's members as keywords, but {key!r} is no name. "
                "Give the step one parameter, which then gets the whole dict."
            )
    return item


cdef bint is_pools_queue(queue, Engine engine) except -1:
    return queue is not None and (queue.context, queue.device) == (engine.context, engine.device)


cdef see_started(PoolState state, Command command):
    if not state.traits.starts_unflushed:
        flush(state.tracker, command)


cdef passed_on(value):
    # A later round may refill an array, or the one of which a record is a view.
    if cnp.PyArray_Check(value):
        return value.copy(order="K")
    return value.copy() if isinstance(value, np.void) else value


cdef arrays_of(outcome):
    if type(outcome) is Read:
        return (<Read>outcome).result()
    if isinstance(outcome, (tuple, dict)):
        return same_kind(outcome, [arrays_of(member) for member in members_of(outcome)])
    return outcome
