"""Copies between host arrays and handles, by the fastest route that keeps the promises."""

cimport cython
cimport numpy as cnp

from .allocator cimport ImageType
from .heap cimport PinnedRange, range_of
from .opencl cimport api, check, cl_event, cl_int
from .operations cimport Operand, Operation, enqueue_nothing
from .pinning cimport allocate_pinned
from .queues cimport new_command
from .rectangles cimport Rectangles, Side, rectangles_between
from .system cimport enter_driver, leave_driver
from .tracker cimport WaitList
from .waiting cimport flush, wait

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from ..errors import ArgumentError

cnp.import_array()
cdef object empty = np.empty

# Up to this size, staging a write costs less than waiting for it.
cdef int64_t SMALL = 64 << 10
cdef int64_t SMALL_IF_SHARED = 128 << 10
# Between these sizes a read into an ordinary array goes through pinned memory.
cdef int64_t SMALL_READ = 16 << 10
cdef int64_t LARGEST_STAGED_READ = 256 << 20
# From this size on, a command for each thread's piece costs less than it gains by starting early.
cdef int64_t PIECES_FROM = 4 << 20
# No more than this is staged at once, so that a huge array does not pin its own size.
cdef int64_t WINDOW = 64 << 20
# A loop that only writes is made to wait once this much of its data is in flight.
cdef int64_t MOST_IN_FLIGHT = 128 << 20


cpdef cnp.ndarray as_array(value, str caller, dtype=None):
    if type(value) is cnp.ndarray and dtype is None:
        return value
    # NumPy would take device memory for a sequence, and fetch it item by item.
    if isinstance(value, (Handle, Array, cl.MemoryObjectHolder)):
        raise ArgumentError(
            f"{caller} needs an array on the host, not the device's {type(value).__name__}. "
            "Pass device memory to run() as it is, and copy it with copy_from()."
        )
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        wanted = "a NumPy array" if dtype is None else "values that convert to its dtype"
        raise ArgumentError(f"{caller} needs {wanted}: {error}") from None


@cython.no_gc
@cython.final
@cython.internal
cdef class Transfer(Operation):
    """One copy between contiguous host memory and a handle."""

    cdef bint to_device
    cdef char *host
    # The part of a linear handle that is copied.
    cdef int64_t at
    cdef int64_t nbytes
    # What holds the host memory: one of the two.
    cdef PinnedRange pinned
    cdef object array
    # Of a handle that is not linear: one of the two.
    cdef ImageType image
    cdef Rectangles rectangles

    cdef set_array(self, cnp.ndarray array, int64_t at, int64_t nbytes):
        # Holding only a pinned array's range lets its heap see it as pending once it is dropped.
        self.pinned = range_of(array)
        self.array = array if self.pinned is None else None
        self.host, self.at, self.nbytes = cnp.PyArray_BYTES(array) + at, at, nbytes

    cdef Command of_array(self, cnp.ndarray array, int64_t at, int64_t nbytes):
        """Copy from or to the array itself, whose bytes from `at` are the handle's from `at`."""
        self.set_array(array, at, nbytes)
        return self.submit()

    cdef Command of_range(self, PinnedRange pinned, int64_t start, int64_t at, int64_t nbytes):
        self.pinned, self.array = pinned, None
        self.host, self.at, self.nbytes = pinned.address + start, at, nbytes
        return self.submit()

    cdef bint overwrites(self, Operand operand) noexcept:
        return self.to_device and self.nbytes == operand.layout.nbytes and not self.last_part

    cdef tuple label(self):
        nbytes = self.nbytes if self.rectangles is None else self.rectangles.bytes_of_each()
        if self.first.handle is None:
            return "spill", "restore" if self.to_device else "spill", nbytes
        return "copy", "write" if self.to_device else "read", nbytes

    cdef enqueue(self, Command command, WaitList waits):
        cdef Side device, host
        cdef cl_int code
        device.start, host.start, device.row_pitch = self.first.start + self.at, 0, 0
        if self.rectangles is not None:
            device = self.rectangles.side(0, device.start, self.part)
            host = self.rectangles.side(1, 0, self.part)
        if self.pinned is None and self.nbytes > SMALL and self.state.traits.has_own_memory:
            # NVIDIA waits here for the running kernel, and then for much of the copy.
            self.state.lock.resume_collector()
            enter_driver()
            with nogil:
                code = self.call_driver(&device, &host, waits, &command.event)
                leave_driver()
            self.state.lock.pause_collector()
        else:
            code = self.call_driver(&device, &host, waits, &command.event)
        check(code, "clEnqueueWriteBuffer" if self.to_device else "clEnqueueReadBuffer")
        command.hold(self.array, self.pinned)

    cdef cl_int call_driver(
        self, Side *device, Side *host, WaitList waits, cl_event *event
    ) noexcept nogil:
        cdef size_t[3] zero = [0, 0, 0], region
        cdef char *address = self.host + host.start
        if self.image is not None:
            self.image.measure(region)
            return (api.EnqueueWriteImage if self.to_device else api.EnqueueReadImage)(
                self.queue.queue, self.first.mem, False, zero, region, 0, 0, address,
                waits.count, waits.events, event,
            )
        if device.row_pitch:
            return (api.EnqueueWriteBufferRect if self.to_device else api.EnqueueReadBufferRect)(
                self.queue.queue, self.first.mem, False, device.origin, zero,
                self.rectangles.region, device.row_pitch, device.slice_pitch, host.row_pitch,
                host.slice_pitch, address, waits.count, waits.events, event,
            )
        return (api.EnqueueWriteBuffer if self.to_device else api.EnqueueReadBuffer)(
            self.queue.queue, self.first.mem, False, device.start,
            self.nbytes if self.rectangles is None else self.rectangles.region[0], address,
            waits.count, waits.events, event,
        )


cdef Transfer new_transfer(Handle handle, Layout layout, Queue queue, list gates, bint to_device):
    cdef Transfer transfer = Transfer.__new__(Transfer)
    transfer.begin(handle.state, queue, gates)
    transfer.use(handle, layout, to_device, "")
    transfer.to_device, transfer.image = to_device, handle.image
    if handle.strides is not None:
        transfer.rectangles = rectangles_between(layout, handle.strides, None)
        transfer.last_part = transfer.rectangles.count - 1
    return transfer


cdef send(Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates):
    """Write a checked array, and return once the caller may change it."""
    cdef Command command = start_send(handle, layout, queue, array, gates)
    if command is not None:
        wait(handle.state, command)


cdef Command start_send(Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates):
    """Start to write a checked array. Return the command that still uses it, if one does."""
    cdef PoolState state = handle.state
    cdef int64_t nbytes = layout.nbytes, at = 0
    cdef int64_t window = WINDOW if handle.is_linear() else nbytes
    if not nbytes:
        return None
    cdef Transfer transfer = new_transfer(handle, layout, queue, gates, True)
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        array = cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
    cdef bint stages = is_staged(state, array)
    while stages and at < nbytes and stage(transfer, array, at, min(window, nbytes - at)):
        at += window
    return transfer.of_array(array, at, nbytes - at) if at < nbytes else None


cdef bint is_staged(PoolState state, cnp.ndarray array) except -1:
    """Return whether a write of this array goes through pinned memory, if there is any."""
    if not state.traits.has_own_memory:
        return cnp.PyArray_NBYTES(array) <= SMALL_IF_SHARED
    return (
        cnp.PyArray_NBYTES(array) <= SMALL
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
        if nbytes >= PIECES_FROM and transfer.first.handle.is_linear():
            pieces = Pieces(transfer, pinned, at)
            state.copier.copy(pinned.address, source, nbytes, pieces)
            command = pieces.last
        else:
            state.copier.copy(pinned.address, source, nbytes)
            # With no flush: the launch that follows would only have to pay for a second one.
            command = transfer.of_range(pinned, 0, at, nbytes)
    finally:
        pinned.disown()
    if state.heap.pending > MOST_IN_FLIGHT:
        wait(state, command)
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
        flush(self.transfer.state, self.last)


cdef cnp.ndarray pinned_result(PoolState state, Layout layout, bint is_kept):
    """Return a pinned array to read into, or None if that would gain nothing or cannot be had."""
    # A result would keep its pinned memory from requests that are waiting for it.
    if not (layout.nbytes and state.traits.has_own_memory) or state.heap.waiters:
        return None
    cdef PinnedRange pinned = allocate_pinned(state, layout.nbytes, is_kept, False)
    return None if pinned is None else pinned.as_array(layout.shape, layout.dtype)


cdef cnp.ndarray new_result(PoolState state, Layout layout):
    cdef cnp.ndarray result = pinned_result(state, layout, True)
    return empty(layout.shape, layout.dtype) if result is None else result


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
    return out if is_direct else empty(layout.shape, layout.dtype)


cdef object receive(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates):
    """Read into a checked array, or into a new one, and return it once it is filled."""
    cdef PoolState state = handle.state
    result = new_result(state, layout) if out is None else read_target(state, layout, out)
    if layout.nbytes:
        wait(state, start_read(handle, layout, queue, result, gates))
    if out is None or out is result:
        return result
    assign(state.copier, out, result)
    return out


cdef object start_transfer(
    Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates, bint to_device
):
    """Start a copy from or to a checked, contiguous array, and return its event."""
    if not layout.nbytes:
        return enqueue_nothing(handle.state, queue, gates)
    cdef Transfer transfer = new_transfer(handle, layout, queue, gates, to_device)
    transfer.shares_event = True
    flush(handle.state, transfer.of_array(array, 0, layout.nbytes))
    return transfer.event


cdef Command start_read(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates):
    assert cnp.PyArray_IS_C_CONTIGUOUS(out) and cnp.PyArray_NBYTES(out) == layout.nbytes
    return new_transfer(handle, layout, queue, gates, False).of_array(out, 0, layout.nbytes)


cdef Command copy_block(PoolState state, DeviceBlock block, array, int64_t nbytes, bint to_device):
    """Start a copy of a block's first bytes, on a queue of the pool's own. Needs the lock."""
    cdef Queue queue = state.own_queues.restoring() if to_device else state.own_queues.private()
    cdef Command command = new_command(queue, None)
    cdef Transfer transfer = Transfer.__new__(Transfer)
    transfer.begin(state, queue, None)
    transfer.use(None, None, to_device, "").place(block.memory.mem, 0, nbytes)
    transfer.to_device, transfer.image = to_device, block.image
    transfer.set_array(array, 0, nbytes)
    command.add_block(block, to_device)
    transfer.enqueue_and_commit(command)
    state.inventory.count_copy(nbytes, to_device)
    return command


cdef assign(Copier copier, cnp.ndarray target, cnp.ndarray source):
    """Copy between host arrays of one shape and dtype, with any strides."""
    # NumPy copies records field by field, which is slow and skips their padding.
    if cnp.PyArray_IS_C_CONTIGUOUS(target) and cnp.PyArray_IS_C_CONTIGUOUS(source):
        copier.copy(
            cnp.PyArray_BYTES(target), cnp.PyArray_BYTES(source), cnp.PyArray_NBYTES(source)
        )
    else:
        target[...] = source
