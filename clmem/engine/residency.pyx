"""Brings back the spilled blocks that a command needs, and enqueues it in the same step.

No other thread can spill one of them in between, and none comes back unless all of them can. So
threads that compete for the device cannot undo each other's work for ever.
"""

from libc.stdint cimport int64_t

from .blocks cimport size_class
from .cache cimport Cache
from .operations cimport Operand, Operation
from .ordering cimport DeviceBlock
from .spilling cimport copy_back, least_capacity
from .state cimport PoolState


def demand_of(Operation operation not None):
    """Return the bytes of all of a command's blocks, and of those that are spilled."""
    cdef DeviceBlock block
    cdef int64_t total = 0, spilled = 0
    for block in operation.blocks():
        total += least_capacity(block)
        spilled += 0 if block.capacity else least_capacity(block)
    return total, spilled


def operand_bytes(Operation operation not None):
    """Return the bytes that a command uses, in the pool's memory or any other."""
    cdef Operand operand = operation.first
    nbytes = 0
    while operand is not None:
        nbytes, operand = nbytes + operand.nbytes, operand.next
    return nbytes


def restore_and_enqueue(Operation operation not None):
    """Return whether there was room for the command's blocks, so that it is enqueued now."""
    cdef PoolState state = operation.state
    cdef Operand changed
    cdef bint is_evicting
    while True:
        state.lock.acquire()
        try:
            if operation.locate() is None and enqueue_restored(state, operation):
                return True
            changed = operation.locate()
            is_evicting = state.inventory.discarded_bytes > 0
        finally:
            state.unlock()
        if changed is not None:
            raise changed.changed_error()
        if not (is_evicting and state.await_discarded()):
            return False


cdef bint enqueue_restored(PoolState state, Operation operation) except -1:
    cdef DeviceBlock block, source
    cdef dict absent = absent_blocks(state, operation)
    cdef int64_t spare = state.cache.room() - sum([least_capacity(block) for block in absent])
    # These have memory, but not yet their contents.
    cdef list unfilled = []
    if spare < 0:
        return False
    try:
        for block in absent:
            source = find_memory(state, block, spare)
            if source is None:
                return False
            spare -= source.capacity - least_capacity(block)
            state.inventory.restore(block, source)
            unfilled.append(block)
        for block in absent:
            if absent[block]:
                copy_back(state, block)
                unfilled.remove(block)
        # Their memory is new. And a release takes no lock, so it may have come meanwhile.
        if operation.locate() is not None:
            return False
        operation.enqueue_located()
        return True
    finally:
        # Unless the command was enqueued and so replaced them, their contents are on the host.
        for block in unfilled:
            if block.host_copy is not None:
                state.inventory.spill(block, True)


cdef dict absent_blocks(PoolState state, Operation operation):
    """Return the command's spilled blocks, each with whether its contents must be copied back."""
    cdef dict absent = {}
    cdef Operand operand = operation.first
    cdef DeviceBlock block
    while operand is not None:
        block = operand.block
        if block is not None and block.is_absent():
            if block.capacity:
                state.inventory.spill(block, False)
            # In check mode the guards are needed even then.
            is_replaced = not state.is_checked and operand.nbytes == block.nbytes and (
                operation.overwrites(operand)
            )
            absent[block] = not (is_replaced or block.host_copy is None)
        operand = operand.next
    return absent


cdef DeviceBlock find_memory(PoolState state, DeviceBlock block, int64_t spare):
    """Return an idle or a new block. A busy one would put the copy behind the user's commands."""
    cdef Cache cache = state.cache
    cdef int64_t least = least_capacity(block), capacity = least
    if state.is_checked:  # It would take any spare capacity for a painted guard.
        spare = 0
    if block.is_growing:
        capacity = min(2 * least, least + spare // 2, cache.largest)
    source = cache.idle.best_fit(capacity, min(size_class(capacity), least + spare), block.kind)
    return state.allocator.make_block(capacity, block.image) if source is None else source
