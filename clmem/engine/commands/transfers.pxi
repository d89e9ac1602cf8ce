# Copies between host arrays and handles, by the fastest route that keeps the promises.


# Up to this size, staging a write costs less than waiting for it.
cdef int64_t SMALL_WRITE = 64 << 10
cdef int64_t SMALL_WRITE_IF_SHARED = 128 << 10
# Between these sizes a read into an ordinary array goes through pinned memory.
cdef int64_t SMALL_READ = 16 << 10
cdef int64_t LARGEST_STAGED_READ = 256 << 20
# A large write goes in pieces of at least this size, which gain more by starting early than their
# commands cost.
cdef int64_t PIECE = 2 << 20
# No more than this is staged at once, so that a huge array does not pin its own size.
cdef int64_t WINDOW = 64 << 20
# A loop that only writes is made to wait once this much of its data is in flight.
cdef int64_t MOST_IN_FLIGHT = 128 << 20


@cython.no_gc
@cython.final
@cython.internal
cdef class Transfer(Operation):
    """One copy between contiguous host memory and a handle."""

    cdef bint to_device
    # Whether it is a write from a pinned copy of the caller's array, which no one waits for.
    cdef bint is_staged
    cdef char *host
    # The part of a linear handle that is copied.
    cdef int64_t at
    cdef int64_t nbytes
    # What holds the host memory: one of the two.
    cdef PinnedRange pinned
    cdef object array
    # Of a handle that is not linear: one of the two.
    cdef ImageType image
    cdef Rectangle rectangle

    cdef set_array(self, cnp.ndarray array, int64_t at, int64_t nbytes):
        # Holding only a pinned array's range lets its heap see it as pending once it is dropped.
        self.pinned, self.is_staged = range_of(array), False
        self.array = array if self.pinned is None else None
        self.host, self.at, self.nbytes = cnp.PyArray_BYTES(array) + at, at, nbytes

    cdef Command of_array(self, cnp.ndarray array, int64_t at, int64_t nbytes):
        """Copy from or to the array itself, whose bytes from `at` are the handle's from `at`."""
        self.set_array(array, at, nbytes)
        return self.submit()

    cdef Command of_range(self, PinnedRange pinned, int64_t start, int64_t at, int64_t nbytes):
        self.pinned, self.array, self.is_staged = pinned, None, True
        self.host, self.at, self.nbytes = pinned.address + start, at, nbytes
        return self.submit()

    cdef bint overwrites(self, Operand operand) noexcept:
        is_whole = self.nbytes == operand.layout.nbytes and not operand.handle.is_strided()
        return self.to_device and is_whole

    cdef bint needs_event(self) noexcept:
        return not self.is_staged

    cdef tuple label(self):
        if self.first.handle is None:
            return "spill", "restore" if self.to_device else "spill", self.nbytes
        return "copy", "write" if self.to_device else "read", self.nbytes

    cdef enqueue(self, Command command, WaitList waits):
        cdef cl_int code
        cdef size_t start = self.first.start + self.at
        cdef cl_mem mem = self.first.mem
        cdef cl_queue queue = self.queue.queue
        if self.pinned is None and self.nbytes > SMALL_WRITE and self.state.traits.has_own_memory:
            # NVIDIA waits here for the running kernel, and then for much of the copy.
            self.state.lock.resume_collector()
            enter_driver()
            with nogil:
                code = self.call_driver(queue, mem, start, waits)
                leave_driver()
            self.state.lock.pause_collector()
        else:
            code = self.call_driver(queue, mem, start, waits)
        check(code, "clEnqueueWriteBuffer" if self.to_device else "clEnqueueReadBuffer")
        command.hold(self.array, self.pinned)

    @cython.nonecheck(False)
    cdef cl_int call_driver(
        self, cl_queue queue, cl_mem mem, size_t start, WaitList waits
    ) noexcept nogil:
        cdef size_t[3] zero = [0, 0, 0], origin = [start, 0, 0], region
        if self.image is not None:
            self.image.measure(region)
            return (api.EnqueueWriteImage if self.to_device else api.EnqueueReadImage)(
                queue, mem, False, zero, region, 0, 0, self.host,
                waits.count, waits.events, waits.event,
            )
        if self.rectangle.row_pitch:
            return (api.EnqueueWriteBufferRect if self.to_device else api.EnqueueReadBufferRect)(
                queue, mem, False, origin, zero, self.rectangle.region, self.rectangle.row_pitch,
                self.rectangle.slice_pitch, 0, 0, self.host, waits.count, waits.events, waits.event,
            )
        return (api.EnqueueWriteBuffer if self.to_device else api.EnqueueReadBuffer)(
            queue, mem, False, start, self.nbytes, self.host, waits.count, waits.events, waits.event
        )


cdef Transfer new_transfer(Handle handle, Layout layout, Queue queue, list gates, bint to_device):
    cdef Transfer transfer = Transfer.__new__(Transfer)
    transfer.begin(handle.state, queue, gates)
    transfer.use(handle, layout, to_device, "")
    transfer.to_device, transfer.image = to_device, handle.image
    if handle.strides is not None:
        find_rectangle(&transfer.rectangle, handle)
    return transfer


cdef bint needs_temporary(Handle handle) except -1:
    cdef Rectangle rectangle
    return handle.strides is not None and not find_rectangle(&rectangle, handle)


cdef list parts_of(Handle handle, cnp.ndarray array):
    """Return the handle and its contiguous array. Where a temporary would not fit, cut both up."""
    cdef PoolState state = handle.state
    cdef Py_ssize_t axis = 0
    if not needs_temporary(handle):
        return [(handle, array)]
    cdef int64_t held = handle.parent.extent() if state.spills else state.cache.live
    if handle.layout.nbytes <= state.cache.limit - held:
        return [(handle, array)]
    while handle.layout.shape[axis] == 1:
        axis += 1
    half, parts = handle.layout.shape[axis] // 2, []
    for part in (slice(half), slice(half, None)):
        index = (slice(None),) * axis + (part,)
        parts += parts_of(indexed(Handle, handle, index), np.asarray(array)[index])
    return parts


cdef send(Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates):
    """Write a checked array, and return once the caller may change it."""
    cdef Command command = start_send(handle, layout, queue, array, gates)
    if command is not None:
        wait(handle.state.tracker, command)


cdef Command start_send(Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates):
    """Start to write a checked array. Return the command that still uses it, if one does."""
    cdef PoolState state = handle.state
    cdef int64_t nbytes = layout.nbytes, at = 0
    cdef int64_t window = WINDOW if handle.is_linear() else nbytes
    if not nbytes:
        return None
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        array = cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
    if needs_temporary(handle):
        for part, piece in parts_of(handle, array):
            send_part(part, queue, piece, gates)
        return None
    cdef Transfer transfer = new_transfer(handle, layout, queue, gates, True)
    cdef bint stages = is_staged(state, array)
    while stages and at < nbytes and stage(transfer, array, at, min(window, nbytes - at)):
        at += window
    return transfer.of_array(array, at, nbytes - at) if at < nbytes else None


cdef send_part(Handle view, Queue queue, cnp.ndarray array, list gates):
    cdef Handle packed = temporary_for(view, queue) if needs_temporary(view) else view
    send(packed, packed.layout, queue, array, gates)
    if packed is not view:
        new_copy(view, packed, queue, None, None, "").submit()


cdef bint is_staged(PoolState state, cnp.ndarray array) except -1:
    """Return whether a write of this array goes through pinned memory, if there is any."""
    if not state.traits.has_own_memory:
        return cnp.PyArray_NBYTES(array) <= SMALL_WRITE_IF_SHARED
    return (
        cnp.PyArray_NBYTES(array) <= SMALL_WRITE
        or range_of(array) is None
        or not cnp.PyArray_IS_C_CONTIGUOUS(array)
    )


cdef bint stage(Transfer transfer, cnp.ndarray array, int64_t at, int64_t nbytes) except -1:
    """Send a part of an array through pinned memory. Return False if there is none to be had."""
    cdef PoolState state = transfer.state
    cdef char *source = cnp.PyArray_BYTES(array) + at
    cdef PinnedRange pinned = allocate_pinned(state, nbytes, False, False)
    cdef Pieces pieces
    cdef Command command
    if pinned is None:
        return False
    try:
        if nbytes >= 2 * PIECE and transfer.first.handle.is_linear():
            pieces = Pieces(transfer, pinned, at)
            state.copy_threads.copy(pinned.address, source, nbytes, pieces, PIECE)
            command = pieces.last
        else:
            state.copy_threads.copy(pinned.address, source, nbytes)
            # With no flush: the launch that follows would only have to pay for a second one.
            command = transfer.of_range(pinned, 0, at, nbytes)
    finally:
        pinned.disown()
    if state.heap.pending > MOST_IN_FLIGHT:
        wait(state.tracker, command)
    return True


@cython.final
@cython.internal
cdef class Pieces:
    """Sends each piece as soon as it is staged, while the later ones are still being copied."""

    cdef Transfer transfer
    cdef PinnedRange pinned
    cdef int64_t at
    cdef Command last

    def __init__(self, Transfer transfer, PinnedRange pinned, int64_t at):
        self.transfer, self.pinned, self.at = transfer, pinned, at

    def __call__(self, int64_t start, int64_t nbytes):
        self.last = self.transfer.of_range(self.pinned, start, self.at + start, nbytes)
        flush(self.transfer.state.tracker, self.last)


cdef cnp.ndarray pinned_result(PoolState state, Layout layout, bint is_kept):
    """Return a pinned array to read into, or None if that would gain nothing or cannot be had."""
    # A result would keep its pinned memory from requests that are waiting for it.
    if not (layout.nbytes and state.traits.has_own_memory) or state.heap.waiters:
        return None
    cdef PinnedRange pinned = allocate_pinned(state, layout.nbytes, is_kept, False)
    return None if pinned is None else pinned.as_array(layout.shape, layout.dtype)


cdef cnp.ndarray new_result(PoolState state, Layout layout):
    cdef cnp.ndarray result = pinned_result(state, layout, True)
    return np.empty(layout.shape, layout.dtype) if result is None else result


cdef cnp.ndarray read_target(PoolState state, Layout layout, cnp.ndarray out):
    """Return `out` if a read should go straight into it, and else the array to go through."""
    cdef bint is_direct = cnp.PyArray_IS_C_CONTIGUOUS(out)
    cdef cnp.ndarray result = None
    if layout.nbytes <= LARGEST_STAGED_READ and not (
        is_direct and (layout.nbytes <= SMALL_READ or range_of(out) is not None)
    ):
        result = pinned_result(state, layout, False)
    if result is not None:
        return result
    return out if is_direct else np.empty(layout.shape, layout.dtype)


cdef object receive(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates):
    """Read into a checked array, or into a new one, and return it once it is filled."""
    cdef PoolState state = handle.state
    result = new_result(state, layout) if out is None else read_target(state, layout, out)
    if layout.nbytes:
        wait(state.tracker, start_read(handle, layout, queue, result, gates))
    if out is None or out is result:
        return result
    return copied(state, result, out)


cdef object start_transfer(
    Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates, bint to_device
):
    """Start a copy from or to a checked, contiguous array, and return its event."""
    if not layout.nbytes:
        return copy_event(enqueue_nothing(handle.state, queue, gates))
    cdef Operation last = start_parts(handle, layout, queue, array, gates, to_device, True)
    flush(handle.state.tracker, last.command)
    return copy_event(last)


cdef Command start_read(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates):
    assert cnp.PyArray_IS_C_CONTIGUOUS(out) and cnp.PyArray_NBYTES(out) == layout.nbytes
    return start_parts(handle, layout, queue, out, gates, False, False).command


cdef Operation start_parts(
    Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates, bint to_device,
    bint returns_event,
):
    """Start a copy that uses the array itself, and return the operation that ends it."""
    cdef Transfer transfer
    cdef Operation last = None
    cdef Handle part, packed
    cdef Command previous = None
    if not needs_temporary(handle):
        transfer = new_transfer(handle, layout, queue, gates, to_device)
        transfer.returns_event = returns_event
        transfer.of_array(array, 0, layout.nbytes)
        return transfer
    for part, piece in parts_of(handle, array):
        last = transfer = packed = None  # The next temporary may need the room of the last.
        packed = temporary_for(part, queue) if needs_temporary(part) else part
        if packed is not part and not to_device:
            new_copy(packed, part, queue, gates, None, "").submit()
        last = transfer = new_transfer(packed, packed.layout, queue, gates, to_device)
        if packed is not part and to_device:
            last = new_copy(part, packed, queue, None, None, "")
        transfer.command = previous
        last.returns_event = returns_event
        previous = transfer.of_array(piece, 0, packed.layout.nbytes)
        if last is not transfer:
            last.submit()
    return last


cdef Command copy_block(PoolState state, DeviceBlock block, array, int64_t nbytes, bint to_device):
    """Start a copy of a block's first bytes, on a queue of the pool's own. Needs the lock."""
    cdef Queue queue = state.own_queues.restoring() if to_device else state.own_queues.private()
    cdef Command command = new_command(queue, None)
    cdef Transfer transfer = Transfer.__new__(Transfer)
    transfer.begin(state, queue, None)
    transfer.use(None, None, to_device, "").mem = block.memory.mem
    transfer.to_device, transfer.image = to_device, block.image
    transfer.set_array(array, 0, nbytes)
    command.add_block(block, to_device)
    transfer.enqueue_and_commit(command)
    state.inventory.count_copy(nbytes, to_device)
    return command


cdef cnp.ndarray copied(PoolState state, cnp.ndarray source, cnp.ndarray target):
    """Copy a host array into one of its shape and dtype, or with None into a new one. Return it."""
    if target is None:
        target = np.empty((<object>source).shape, source.descr)
    # NumPy copies records field by field, which is slow and skips their padding.
    if cnp.PyArray_IS_C_CONTIGUOUS(target) and cnp.PyArray_IS_C_CONTIGUOUS(source):
        state.copy_threads.copy(
            cnp.PyArray_BYTES(target), cnp.PyArray_BYTES(source), cnp.PyArray_NBYTES(source)
        )
    else:
        target[...] = source
    return target
