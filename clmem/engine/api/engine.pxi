# Whole operations on handles, each checked and then carried out.


cdef class Engine:
    """One pool's engine. The pool stays open for as long as anything refers to this.

    `ladder` is asked what to do when memory is short. Check mode is a subclass.
    """

    cdef object __weakref__
    cdef readonly PoolState state
    cdef readonly object ladder, queue, context, device, traits

    def __init__(
        self, queue, traits, ladder, limit, host_limit, spills, tracks, copy_threads, guard=0
    ):
        self.queue, self.context, self.device = queue, queue.context, queue.device
        self.traits, self.ladder = traits, ladder
        self.state = PoolState(
            self, queue, traits, limit, host_limit, spills, tracks, guard, copy_threads
        )

    def __dealloc__(self):
        wake_worker()

    cpdef allocate(
        self, cls, shape, dtype, queue, int64_t pitch=0, ImageType image=None, int64_t least=0
    ):
        """Return a new handle of class `cls`, on a block of at least `least` bytes if it fits."""
        cdef Handle handle = self.blank(cls, layout_of(shape, dtype), queue)
        handle.set_form(pitch, image)
        self.give_block(handle, least, False, handle.own_queue)
        return handle

    cpdef Lease lend(self, nbytes):
        """Return the lease of a new loan."""
        begin_lending(self.state)
        cdef Lease memory = self.blank(Lease, layout_of(nbytes, BYTE), None)
        # A lent buffer is a real one even if empty, and drivers have none of size zero.
        self.give_block(memory, 1, True, memory.own_queue)
        return memory

    cpdef Lease lend_plain(self, nbytes, int flags, cnp.ndarray contents):
        """Like `lend`, but on a block that nothing uses or holds. None if memory is short.

        `contents` are contiguous bytes, or None for zeros. They are in place on return.
        """
        if nbytes > self.state.cache.largest:
            return None
        begin_lending(self.state)
        cdef Lease memory = self.blank(Lease, layout_of(nbytes, BYTE), None)
        cdef Request request = new_request(memory.extent(), 0, memory.own_queue, None)
        cdef DeviceBlock block
        request.is_lent, request.plain_flags = True, flags
        try:
            block = self.state.acquire(request)
            if block is None:
                return None
            memory.adopt(block)
            if contents is None:
                self.clear(memory)
            else:
                write_privately(self.state, block.memory, contents)
        except (DriverShortageError, OutOfMemoryError):
            return None
        return memory

    cpdef clear(self, Lease memory):
        """Give a new loan the zeros that programs expect of memory from the driver."""
        if memory.layout.nbytes:
            write_zeros(memory)

    cdef Handle blank(self, cls, Layout layout, queue):
        if queue is None:
            return new_handle(cls, self, self.state, layout, self.state.main_queue, self.queue)
        return new_handle(cls, self, self.state, layout, self.state.queue_for(queue), queue)

    cdef give_block(self, Handle handle, int64_t least, bint is_lent, Queue queue):
        """`queue` is that of the block's first command."""
        cdef Request request = new_request(handle.extent(), least, queue, handle.image)
        cdef DeviceBlock block = None
        request.is_lent = is_lent
        if not request.least:
            self.state.require_open()
            self.state.cache.allocations += 1
            return
        try:
            if request.nbytes <= self.state.cache.largest and not self.state.waiters:
                block = self.state.acquire(request)
        except DriverShortageError:
            pass
        if block is None:
            self.ladder.retry_allocation(self, UnmetRequest(handle, request))
        else:
            handle.adopt(block)

    cpdef upload(self, cls, value, dtype, queue):
        cdef cnp.ndarray array = as_array(value, "upload()", dtype)
        cdef Handle handle = self.blank(cls, layout_like(array), queue)
        self.give_block(handle, 0, False, handle.own_queue)
        send(handle, handle.layout, handle.own_queue, array, None)
        return handle

    def write(self, Handle handle not None, value, queue, wait_for):
        cdef cnp.ndarray array = as_array(value, "write()")
        cdef Layout layout = matching_layout(handle, array, "write()", False)
        cdef list gates = gates_of(self.state, wait_for, "write()")
        cdef Queue target = queue_of(handle, queue)
        if gates is not None or not write_on_host(handle, layout, array):
            send(handle, layout, target, array, gates)

    def read(self, Handle handle not None, out, queue, wait_for):
        cdef Layout layout = matching_layout(handle, out, "read()", True)
        cdef list gates = gates_of(self.state, wait_for, "read()")
        cdef Queue source = queue_of(handle, queue)
        result = read_on_host(handle, layout, source, out, gates)
        while result is None:
            try:
                result = receive(handle, layout, source, out, gates)
            except ResizedError:
                layout = matching_layout(handle, out, "read()", True)
        return result

    cpdef Read begin_read(self, Handle handle, queue, wait_for):
        """Enqueue a read into a new array, with no flush."""
        cdef list gates = gates_of(self.state, wait_for, "fetch()")
        return new_read(handle, queue_of(handle, queue), gates)

    def transfer(self, Handle handle not None, array, queue, wait_for, bint to_device):
        """Start a copy that uses `array` itself, and return its event."""
        caller = "write_async()" if to_device else "read_async()"
        require_alive(handle)
        if not cnp.PyArray_Check(array):
            raise ArgumentError(f"{caller} needs a NumPy array, not {type(array).__name__}.")
        cdef Layout layout = matching_layout(handle, array, caller, not to_device)
        if not cnp.PyArray_IS_C_CONTIGUOUS(array):
            raise ArgumentError(
                f"{caller} makes no copy, so the array must be C-contiguous. "
                f"Use np.ascontiguousarray, or {caller.replace('_async', '')}."
            )
        cdef list gates = gates_of(self.state, wait_for, caller)
        cdef Queue chosen = queue_of(handle, queue)
        if gates is None and not to_device:
            event = start_read_on_host(handle, layout, chosen, array)
            if event is not None:
                return event
        return start_transfer(handle, layout, chosen, array, gates, to_device)

    def fill(self, Handle handle not None, bytes pattern not None, queue, wait_for):
        """Repeat `pattern` over the handle. Return False if the driver's fill won't do for it."""
        cdef Py_ssize_t size = len(pattern)
        cdef Fill fill = Fill.__new__(Fill)
        require_alive(handle)
        cdef Layout layout = handle.layout
        cdef int64_t nbytes = handle.extent()
        if nbytes and (
            not 0 < size <= 128 or size & (size - 1) or handle.offset % size or handle.is_strided()
            or handle.offset + nbytes > self.state.traits.fill_reach
        ):
            return False
        fill.begin(self.state, queue_of(handle, queue), gates_of(self.state, wait_for, "fill()"))
        fill.use(handle, layout, True, "")
        fill.pattern = pattern
        if nbytes:
            fill.submit()
        return True

    def copy(
        self, Handle target not None, Handle source not None, queue, wait_for, keep=None,
        bint returns_event=False,
    ):
        """Copy between handles of this pool with one shape and dtype."""
        cdef list gates = gates_of(self.state, wait_for, "copy_from()")
        return copy_in_pool(target, source, queue, gates, keep, returns_event)

    def copy_from_pool(self, Handle target not None, Handle source not None, queue, wait_for):
        """The same from another pool, unless it is empty. None leaves that to the host."""
        cdef list gates = gates_of(self.state, wait_for, "copy_from()")
        if source.state.context != self.state.context:
            return None
        return copy_between_pools(target, source, queue, gates)

    cdef object launch(self, Launch launch, queue, wait_for, bint returns_event):
        launch.choose_queue(queue, self.queue)
        launch.set_gates(wait_for)
        launch.returns_event = returns_event
        if launch.host_arrays is None or launch.geometry.is_empty:
            return self.submit(launch)
        cdef list buffers = []
        cdef HostArray host
        try:
            for host in launch.host_arrays:
                self.pass_host_array(launch, host, buffers)
            event = self.submit(launch)
            for host, buffer in zip(launch.host_arrays, buffers):
                if host.is_output:
                    self.read(buffer, host.array, None, None)
            return event
        finally:
            for buffer in buffers:
                (<Handle>buffer).let_go()

    cdef pass_host_array(self, Launch launch, HostArray host, list buffers):
        cls, queue = launch.kernel._buffer_type, launch.queue_wrapper
        if host.is_input:
            buffers.append(self.upload(cls, host.array, None, queue))
        else:
            buffers.append(self.allocate(cls, (<object>host.array).shape, host.array.descr, queue))
            # What the kernel leaves alone must not be another buffer's data.
            if not self.fill(buffers[-1], b"\0", None, None):
                launch.kernel._zero(self, buffers[-1])
        launch.add_operand(host.slot, buffers[-1])

    cpdef submit(self, Launch launch):
        return launch.run()

    def checked_events(self, wait_for, str caller):
        """Return a caller's wait list as a list, or raise what a command behind it would."""
        events = list(wait_for) if is_iterable(wait_for) else wait_for
        gates_of(self.state, events, caller)
        return events or []

    def release_note(self, handle):
        """Return where a handle that is about to be released was allocated and released.

        Only check mode is asked.
        """

    def borrow(self, Handle buffer not None, queue):
        """Return a lease of a buffer's block, and put the queue behind its commands so far."""
        begin_lending(self.state)
        cdef Lease memory = new_lease(self, self.state, None)
        hand_over(buffer, self.state.queue_for(queue), memory)
        return memory

    def end_borrow(self, Lease memory not None, queue, events):
        """Count all that is on the queue, and `events`, as one write of the borrowed block."""
        hand_back(memory, self.state.queue_for(queue), events)

    def resize_in_place(self, Handle buffer not None, shape, bint preserve):
        """Change a buffer's shape, and return whether its block was big enough for that."""
        return resize_within_block(buffer, layout_of(shape, buffer.dtype), preserve)

    def move(self, Handle buffer not None, Handle spare not None, bint preserve):
        """Give `buffer` the shape and block of `spare`, which gets the old block."""
        move_to_block(buffer, spare, preserve)

    def pinned_array(self, shape, dtype):
        """Return an array in pinned memory, or None if there is no room for it."""
        cdef Layout layout = layout_of(shape, dtype)
        cdef PinnedRange pinned
        if not layout.nbytes:
            self.state.require_open()
            return np.empty(layout.shape, layout.dtype)
        pinned = allocate_pinned(self.state, layout.nbytes, True, True)
        return None if pinned is None else pinned.as_array(layout.shape, layout.dtype)

    def assign(self, cnp.ndarray target not None, cnp.ndarray source not None):
        """Copy between host arrays of one shape and dtype."""
        copied(self.state, source, target)

    def refresh(self):
        """Bring the books up to date with releases and with the device."""
        self.state.refresh()

    def stats(self):
        self.refresh()
        return self.state.cache.stats()

    def finish(self):
        self.state.require_open()
        self.state.wait_for_all(True)
        failure = self.state.tracker.take_failure()
        if failure is not None:
            raise failure_error(failure)

    def close(self, bint waits):
        cdef PoolState state = self.state
        if state.is_closed or is_forked():
            return
        if waits:  # Ctrl-C during this wait leaves the pool open.
            state.wait_for_all()
        state.close()
        if waits:
            state.wait_for_all()  # For other threads' work.
        # No other thread runs once the interpreter is ending.
        if waits and not is_finalizing():
            state.copy_threads.join()
            state.free_if_done()


@cython.final
cdef class UnmetRequest:
    """A handle that has got no block at the first try, for the recovery ladder to try again."""

    cdef Handle handle
    cdef Request request

    def __init__(self, Handle handle not None, Request request not None):
        self.handle, self.request = handle, request
        request.least, request.is_exact = max(request.nbytes, 1), True

    @property
    def nbytes(self):
        """Exact, even beyond 64 bits."""
        return self.handle.exact_extent() or 1

    def attempt(self, bint takes_busy):
        """Take a free block, or make one that just fits. Return whether the handle has one now."""
        self.request.takes_busy = takes_busy
        cdef DeviceBlock block = self.handle.state.acquire(self.request)
        if block is not None:
            self.handle.adopt(block)
        return block is not None


cdef Layout matching_layout(Handle handle, array, str caller, bint is_target):
    """Return a live handle's layout, if `array` has it or is None."""
    cdef Layout layout = handle.layout
    require_alive(handle)
    if array is None:
        return layout
    if is_target and not (cnp.PyArray_Check(array) and cnp.PyArray_ISWRITEABLE(array)):
        found = "a read-only one" if cnp.PyArray_Check(array) else type(array).__name__
        raise ArgumentError(f"{caller}: out must be a writable NumPy array, not {found}.")
    require_unmasked(array, caller)
    cdef cnp.ndarray given = <cnp.ndarray>array
    if given.descr != layout.dtype or not layout.has_shape_of(given):
        raise mismatch_error(caller, array.shape, given.descr, layout.shape, layout.dtype)
    return layout
