# Loans: handles that keep a block for code outside clmem, which gets a pyopencl buffer of it.

cdef object wrap_buffer = cl.Buffer.from_int_ptr


cdef Handle handle_for(engine, PoolState state, DeviceBlock block):
    """Return a handle to all of a block's bytes. The caller counts it among the owners."""
    cdef Handle handle = new_handle(
        Handle, engine, state, layout_of(block.nbytes, np.uint8), state.main_queue, engine.queue
    )
    handle.share(block)
    return handle


cdef write_privately(PoolState state, Memory memory, cnp.ndarray contents):
    """Write to idle memory and wait, on a queue that no user's command can hold up."""
    cdef size_t nbytes = cnp.PyArray_NBYTES(contents)
    cdef void *source = cnp.PyArray_DATA(contents)
    cdef Event event = Event.__new__(Event)
    cdef cl_queue queue = NULL
    cdef cl_mem target = memory.mem
    cdef cl_int code
    cdef double now = perf_counter() if state.command_logs else 0
    with state.lock:
        state.require_open()
        event.held_queue = state.own_queues.private().held
        queue = event.held_queue.queue
    enter_driver()
    with nogil:
        code = api.EnqueueWriteBuffer(
            queue, target, True, 0, nbytes, source, 0, NULL, &event.event
        )
        # A blocking write may return as soon as the driver has a copy of the source.
        code = code or api.WaitForEvents(1, &event.event)
        leave_driver()
    check(code, "clEnqueueWriteBuffer")
    if now and not state.is_closed:
        state.log(event.event, state.own_queues.private_if_made, ("copy", "write", nbytes), now)


cdef object carrying(cls, buffer, Handle loan, nbytes, flags, bint may_have_spare):
    buffer.__class__ = cls
    buffer.__dict__ = {
        "_loan": loan, "_lent_bytes": nbytes, "_lent_flags": flags,
        "_may_have_spare": may_have_spare,
    }
    return buffer


cpdef lent_buffer(cls, Handle loan, flags=None):
    """Return a new pyopencl buffer of class `cls` on a loan's block. It holds the loan."""
    loan.state.require_open()
    cdef Memory memory = loan.block.memory
    cdef int64_t nbytes = loan.layout.nbytes
    return carrying(cls, wrap_buffer(<size_t>memory.mem), loan, nbytes, flags, nbytes < memory.size)


def loan_at(engine, size_t address):
    """Return a new loan of the lent block with this driver buffer, or None if there is none."""
    cdef PoolState state = engine.state
    cdef DeviceBlock block
    layout_of(0, np.uint8)  # Any Python code that a dtype needs must run before the lock is held.
    with state.lock:
        state.returns.drain()
        for block in state.inventory.blocks:
            if block.owners and block.is_lent and <size_t>block.memory.mem == address:
                loan = handle_for(engine, state, block)
                block.owners += 1
                return loan
        return None


def plain_flags(Handle loan not None):
    """Return the memory flags of the plain buffer that the block was lent as, or 0."""
    return 0 if loan.block is None else loan.block.plain_flags


def second_wrapper(cls, buffer, Handle loan not None, flags):
    """Turn a pyopencl buffer on a loan's block into one of class `cls`, which holds the loan."""
    return carrying(cls, buffer, loan, loan.layout.nbytes, flags, True)


def lent_region(cls, Handle loan not None, cut, nbytes, flags):
    """Return the sub-region that ``cut()`` makes of a lent buffer, with a loan of its own."""
    cdef PoolState state = loan.state
    state.drain()  # NVIDIA crashes if overlapping sub-regions are held together.
    region = cut()
    memory = retain_memory(address_of(region))
    cdef Handle part = new_handle(Handle, loan._engine, state, loan.layout, None, None)
    if not state.is_closed:
        part.share(loan.block, memory)
        loan.block.owners += 1
    return carrying(cls, region, part, nbytes, flags, False)


@cython.no_gc
@cython.final
@cython.internal
cdef class Borrow(Marker):
    """A barrier that counts as a write, and makes a loan of the block."""

    cdef Handle loan

    cdef Command track(self):
        cdef DeviceBlock block = self.first.owned_block()
        cdef Command barrier = Marker.track(self)
        self.loan.set_layout(block.owner_layout)
        self.loan.share(block)
        block.owners += 1
        self.state.returns.note_loan(block)
        return barrier


cdef Handle borrow_block(Handle buffer, queue):
    cdef Borrow barrier = Borrow.__new__(Borrow)
    barrier.begin(buffer.state, queue_of(buffer, queue), None)
    barrier.use(buffer, buffer.layout, True, "")
    barrier.is_barrier = True
    barrier.loan = new_handle(Handle, buffer._engine, buffer.state, None, barrier.queue, queue)
    barrier.submit()
    return barrier.loan


@cython.no_gc
@cython.final
@cython.internal
cdef class EndOfBorrow(Marker):
    """The first marker covers the borrower's commands, and the second makes them a write."""

    cdef Command track(self):
        self.state.tracker.fence(self.queue, [self.first.block])
        return Marker.track(self)


cdef end_block_borrow(Handle loan, queue, events):
    cdef EndOfBorrow marker = EndOfBorrow.__new__(EndOfBorrow)
    # They may be on other queues. A failed one raises, as it should.
    marker.begin(loan.state, queue_of(loan, queue), gates_of(loan.state, events, "borrow()"))
    marker.use(loan, loan.layout, True, "")
    require_alive(loan)
    if loan.block.failure is None:
        marker.submit()
