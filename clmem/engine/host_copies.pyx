"""Reads and overwrites spilled blocks where they are, with no copy to the device."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from .heap cimport PinnedRange, range_of
from .operations cimport Marker, Operand, Operation, enqueue_nothing
from .ordering cimport DeviceBlock
from .queues cimport Command
from .spilling cimport new_host_copy
from .transfers cimport assign
from .waiting cimport wait, wait_until_retired

import numpy as np

cnp.import_array()


cdef DeviceBlock spilled_block(Handle handle, Layout layout):
    """Return a handle's block if it is spilled, and its contents are not lost."""
    if not (handle.state.cache.spilled and handle.is_alive() and handle.layout is layout):
        return None
    cdef DeviceBlock block = handle.present_block()
    return block if layout.nbytes and not block.capacity and block.failure is None else None


cdef bint is_all_of(Handle handle, DeviceBlock block) noexcept:
    # Check mode's guards belong to the block too.
    return block is not None and not handle.state.is_checked and handle.extent() == block.nbytes


cdef cnp.ndarray elements_in(host_copy, int64_t start, Handle handle, Layout layout):
    shape, strides = layout.shape, None
    if handle.pitch:
        strides = (shape[-2] * handle.pitch, handle.pitch, layout.itemsize)[-len(shape) :]
    return np.ndarray(shape, layout.dtype, host_copy, start, strides)


cdef bint is_in_transfer(Queue queue, cnp.ndarray array) except -1:
    """Return whether a read on `queue` would be ordered behind a transfer that uses `array`."""
    cdef PinnedRange pinned = range_of(array)
    cdef Command command = queue.first if queue.in_order else None
    cdef list arrays = []
    while command is not None:
        if pinned is not None and command.pinned is pinned:
            return True
        if cnp.PyArray_Check(command.keep):
            arrays.append(command.keep)
        command = command.next
    return any([np.may_share_memory(array, other) for other in arrays])


cdef object read(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates):
    """Read into a checked array or a new one, and return it. Return None to leave it to the device.

    A host copy never changes, so this needs no lock.
    """
    cdef PoolState state = handle.state
    cdef DeviceBlock block = spilled_block(handle, layout)
    cdef Marker marker
    if block is None:
        return None
    host_copy, start = block.host_copy, block.start + handle.offset
    if host_copy is None or start + handle.extent() > len(host_copy):
        return None
    state.refresh()
    if out is not None and is_in_transfer(queue, out):
        return None
    if gates is not None:
        marker = Marker.__new__(Marker)
        marker.begin(state, queue, gates)
        wait(state, marker.submit())
    result = np.empty(layout.shape, layout.dtype) if out is None else out
    assign(state.copier, result, elements_in(host_copy, start, handle, layout))
    return result


cdef object prompt_event(PoolState state):
    """Return an event for a read that is over already."""
    state.lock.acquire()
    try:
        queue = state.private_queue()
    finally:
        state.unlock()
    return enqueue_nothing(state, queue, None)


cdef bint write(Handle handle, Layout layout, cnp.ndarray array) except -1:
    """Replace the contents with a checked array. Return False to leave that to the device."""
    cdef PoolState state = handle.state
    cdef DeviceBlock block = spilled_block(handle, layout)
    if not is_all_of(handle, block):
        return False
    state.require_open()
    host_copy = new_host_copy(state, handle.extent())
    assign(state.copier, elements_in(host_copy, 0, handle, layout), array)
    state.lock.acquire()
    try:
        if spilled_block(handle, layout) is not block:
            return False
        block.set_host_copy(host_copy, None)
        block.note_contents()
        return True
    finally:
        state.unlock()


@cython.no_gc
@cython.final
@cython.internal
cdef class Overwrite(Operation):
    """Counts as a write of every byte, and enqueues nothing."""

    cdef bint overwrites(self, Operand operand) noexcept:
        return True

    cdef Command track(self):
        self.note_uses()
        return None


cdef begin_overwrite(Handle handle):
    cdef Layout layout = handle.layout
    cdef Overwrite overwrite = Overwrite.__new__(Overwrite)
    if is_all_of(handle, spilled_block(handle, layout)):
        overwrite.begin(handle.state, None, None)
        overwrite.use(handle, layout, True, "")
        overwrite.submit()


def unpin(PoolState state not None, int64_t nbytes):
    """Move host copies of `nbytes` or more to ordinary memory. Return whether there were any."""
    cdef DeviceBlock block
    cdef int64_t moved = 0
    for block in list(state.inventory.blocks) if state.spills else ():
        pinned, saver = block.host_copy, block.saver
        if moved < nbytes and pinned is not None and range_of(pinned) is not None:
            if saver is not None:
                wait_until_retired(state, saver, False)
            ordinary = np.empty_like(pinned)
            assign(state.copier, ordinary, pinned)
            moved += len(pinned)
            state.lock.acquire()
            if block.host_copy is pinned:
                block.set_host_copy(ordinary, saver)
            state.unlock()
    return moved > 0
