"""Changes the memory behind a live handle: for a resize, or to give up its spare capacity."""

cimport cython
from libc.stdint cimport int64_t

from .cache cimport Cache
from .handles cimport require_alive
from .opencl cimport COPY_HOST_PTR, READ_WRITE, Memory, api, check, cl_int, create_buffer
from .operations cimport Copy, Operand
from .ordering cimport DeviceBlock
from .queues cimport Command, Queue
from .state cimport PoolState
from .system cimport enter_driver, leave_driver


cdef bint resize_in_place(Handle buffer, Layout layout, bint preserve) except -1:
    """Give a buffer a new layout, if its block can hold that."""
    cdef PoolState state = buffer.state
    cdef DeviceBlock block
    state.lock.acquire()
    try:
        state.returns.drain()
        block = buffer.block
        if buffer.is_alive():
            if layout.nbytes > (0 if block is None else block.capacity):
                return False
            buffer.set_layout(layout)
            if block is not None:
                state.inventory.resize(block, layout.nbytes, preserve)
            return True
    finally:
        state.unlock()
    require_alive(buffer)


@cython.no_gc
@cython.final
@cython.internal
cdef class Move(Copy):
    """Copies what is worth keeping, and trades the blocks under the same hold of the lock."""

    cdef bint preserve

    cdef Command track(self):
        cdef Operand target = self.first, source = self.last
        cdef Command command = None
        self.nbytes = min(target.nbytes, source.nbytes) if self.preserve else 0
        if self.nbytes and source.block.is_written:
            command = Copy.track(self)
        # A release takes no lock, so it may have come during a driver call.
        if source.handle.is_alive():
            source.handle.trade_blocks(target.handle)
        return command


cdef move(Handle buffer, Handle spare, bint preserve):
    """Give `buffer` the block and layout of `spare`, whose release then returns the old block."""
    cdef Move copy = Move.__new__(Move)
    copy.begin(buffer.state, buffer.own_queue, None)
    copy.use(spare, spare.layout, True, "")
    copy.use(buffer, buffer.layout, False, "")
    copy.preserve = preserve
    copy.submit()


cdef bint is_movable(DeviceBlock block) noexcept:
    # Other code holds the memory of a lent block, so only clmem's own handles can follow a move.
    return block.owners and 0 < block.nbytes < block.capacity and not (
        block.is_lent or block.is_tainted
    )


cdef bint is_blank(DeviceBlock block) noexcept:
    return not block.is_written and block.notes is None


cdef bint is_busy(DeviceBlock block) noexcept:
    return block.is_unfenced or block.is_in_use()


cdef list worth_refitting(PoolState state, int64_t nbytes):
    """Return blocks whose spare capacity would make room for `nbytes`, if any would."""
    cdef Cache cache = state.cache
    cdef DeviceBlock block
    cdef int64_t missing = cache.live + nbytes - cache.limit
    cdef list chosen = []
    if missing <= 0 or cache.requested + nbytes > cache.limit:
        return []
    for _, _, _, block in sorted([
        (is_busy(block), block.nbytes - block.capacity, number, block)
        for number, block in enumerate(state.inventory.blocks) if is_movable(block)
    ]):
        chosen.append(block)
        missing -= block.capacity - block.nbytes
        if missing <= 0:
            return chosen
    return []


def refit_must_wait(PoolState state not None, int64_t nbytes):
    """Return whether exact blocks would make room for `nbytes`, once their commands have ended."""
    state.lock.acquire()
    try:
        return any([is_busy(block) for block in worth_refitting(state, nbytes)])
    finally:
        state.unlock()


def refit(PoolState state not None, nbytes):
    """Move buffers to blocks that fit exactly, and return whether there were any to move.

    They are those that make room for `nbytes` or, if that is None, those that a lazy driver has
    yet to find memory for.
    """
    cdef DeviceBlock block
    state.lock.acquire()
    try:
        if nbytes is None:
            blocks = [
                block for block in state.inventory.blocks
                if is_movable(block) and is_blank(block) and not is_busy(block)
            ]
        else:
            blocks = worth_refitting(state, nbytes)
        for block in blocks:
            if not is_busy(block):
                refit_block(state, block)
        return bool(blocks)
    finally:
        state.unlock()


cdef refit_block(PoolState state, DeviceBlock block):
    """Needs the lock.

    There is no room for two copies on the device, so the contents go through the host, and
    meanwhile the handle has no memory. That is why this copies under the lock. The block is out
    of use and the queue is private, so no other command can hold the copy up.
    """
    cdef int64_t size = min(state.allocator.padded(block.nbytes), block.memory.size)
    cdef bytearray contents = None if is_blank(block) else bytearray(size)
    cdef void *host = NULL if contents is None else <char *>contents
    cdef Queue queue = state.private_queue()
    cdef cl_int code = 0
    state.lock.resume_collector()
    try:
        if host != NULL:
            enter_driver()
            with nogil:
                code = api.EnqueueReadBuffer(
                    queue.queue, block.memory.mem, True, 0, size, host, 0, NULL, NULL
                )
                leave_driver()
            check(code, "clEnqueueReadBuffer")
        block.replace_memory(Memory.__new__(Memory), block.start)
    finally:
        state.lock.pause_collector()
    state.cache.shrink(block)
    flags = READ_WRITE if host == NULL else READ_WRITE | COPY_HOST_PTR
    try:
        block.replace_memory(create_buffer(state.context, flags, size, host), block.start)
    except BaseException:
        block.note_loss("its move to a smaller block")
        raise
