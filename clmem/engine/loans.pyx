"""Loans: handles that keep a block for code outside clmem, which gets a pyopencl buffer of it."""

cimport cython

from .handles cimport new_handle, require_alive
from .layouts cimport layout_of
from .opencl cimport address_of, retain_memory
from .operations cimport Marker, gates_of, queue_of
from .queues cimport Command, Queue
from .transfers cimport start_transfer
from .waiting cimport wait

import numpy as np
import pyopencl as cl

cdef object wrap_buffer = cl.Buffer.from_int_ptr


cdef Handle handle_for(engine, PoolState state, DeviceBlock block):
    """Return a handle to all of a block's bytes. The caller counts it among the owners."""
    cdef Handle handle = new_handle(
        Handle, engine, state, layout_of(block.nbytes, np.uint8), state.main_queue, engine.queue
    )
    handle.share(block)
    return handle


cdef write_aside(Handle loan, contents):
    """Write to an idle block and wait, on a queue that no user's command can hold up."""
    cdef PoolState state = loan.state
    cdef Queue queue
    state.lock.acquire()
    try:
        queue = state.private_queue()
    finally:
        state.unlock()
    start_transfer(loan, loan.layout, queue, contents, None, True)
    wait(state, loan.block.writer)


cdef object carrying(cls, buffer, Handle loan, nbytes):
    buffer.__class__ = cls
    buffer.__dict__ = {"_loan": loan, "_lent_bytes": nbytes}
    return buffer


def lent_buffer(cls, Handle loan not None):
    """Return a new pyopencl buffer of class `cls` on a loan's block. It holds the loan."""
    loan.state.require_open()
    return carrying(cls, wrap_buffer(<size_t>loan.block.memory.mem), loan, loan.layout.nbytes)


def loan_at(engine, size_t address):
    """Return a new loan of the lent block with this driver buffer, or None if there is none."""
    cdef PoolState state = engine.state
    cdef DeviceBlock block
    layout_of(0, np.uint8)  # Any Python code that a dtype needs must run before the lock is held.
    state.lock.acquire()
    try:
        state.returns.drain()
        for block in state.inventory.blocks:
            if block.owners and block.is_lent and <size_t>block.memory.mem == address:
                loan = handle_for(engine, state, block)
                block.add_owner()
                return loan
        return None
    finally:
        state.unlock()


def plain_flags(Handle loan not None):
    """Return the memory flags of the plain buffer that the block was lent as, or 0."""
    return 0 if loan.block is None else loan.block.plain_flags


def second_wrapper(cls, buffer, Handle loan not None):
    """Turn a pyopencl buffer on a loan's block into one of class `cls`, which holds the loan."""
    return carrying(cls, buffer, loan, loan.layout.nbytes)


def lent_region(cls, Handle loan not None, cut, nbytes):
    """Return the sub-region that ``cut()`` makes of a lent buffer, with a loan of its own."""
    cdef PoolState state = loan.state
    state.drain()  # NVIDIA crashes if overlapping sub-regions are held together.
    region = cut()
    memory = retain_memory(address_of(region))
    cdef Handle part = new_handle(Handle, loan._engine, state, loan.layout, None, None)
    if not state.is_closed:
        part.share(loan.block, memory)
        loan.block.add_owner()
    return carrying(cls, region, part, nbytes)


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
        block.add_owner()
        self.state.returns.note_loan(block)
        return barrier


cdef Handle borrow(Handle buffer, queue):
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


cdef end_borrow(Handle loan, queue, events):
    cdef EndOfBorrow marker = EndOfBorrow.__new__(EndOfBorrow)
    # They may be on other queues. A failed one raises, as it should.
    marker.begin(loan.state, queue_of(loan, queue), gates_of(loan.state, events, "borrow()"))
    marker.use(loan, loan.layout, True, "")
    require_alive(loan)
    if loan.block.failure is None:
        marker.submit()
