"""Whole operations on handles, each checked and then carried out."""

cimport cython
cimport numpy as cnp

from . cimport host_copies, loans, moves, routes
from .allocator cimport Request
from .handles cimport new_handle, require_alive
from .heap cimport PinnedRange
from .host_arrays cimport as_array, require_unmasked
from .launch cimport plan_launch
from .layouts cimport layout_like, layout_of
from .opencl cimport READ_WRITE
from .operations cimport Fill, gates_of, queue_of
from .ordering cimport DeviceBlock
from .pinning cimport allocate_pinned
from .reads cimport new_read
from .system cimport is_finalizing, is_forked, wake_worker
from .tracker cimport failure_error
from .transfers cimport assign, receive, send, start_transfer
from .waiting cimport wait_for_all

from collections.abc import Iterable

import numpy as np

from ..errors import ArgumentError, DriverShortageError, ResizedError
from ..layout import mismatch_error
from . import futures, worker

cnp.import_array()
cdef object BYTE = np.uint8


cdef class Engine:
    """One pool's engine. The pool stays open for as long as anything refers to this.

    `ladder` is asked what to do when memory is short. Check mode is a subclass.
    """

    def __init__(
        self, queue, traits, ladder, limit, host_limit, spills, tracks, copy_threads, guard=0
    ):
        self.queue, self.context, self.device = queue, queue.context, queue.device
        self.traits, self.ladder = traits, ladder
        try:
            self.state = PoolState(
                self, queue, traits, limit, host_limit, spills, tracks, guard, copy_threads
            )
        finally:
            worker.start()

    def __dealloc__(self):
        wake_worker()

    def owns(self, Handle handle not None):
        return handle.state is self.state

    cpdef allocate(
        self, cls, shape, dtype, queue, int64_t pitch=0, ImageType image=None, int64_t least=0
    ):
        """Return a new handle of class `cls`, on a block of at least `least` bytes if it fits."""
        cdef Handle handle = self.blank(cls, layout_of(shape, dtype), queue)
        handle.set_form(pitch, image)
        self.give_block(handle, least, False, handle.own_queue)
        return handle

    def lend(self, nbytes):
        """Return a loan of a new block."""
        cdef Handle loan = self.blank(Handle, layout_of(nbytes, BYTE), None)
        # A lent buffer is a real one even if empty, and drivers have none of size zero.
        self.give_block(loan, 1, True, loan.own_queue)
        return loan

    cpdef Handle lend_plain(self, nbytes, int flags, cnp.ndarray contents):
        """Return a loan of a block that nothing uses or holds, or None if memory is short.

        `contents` are None, or contiguous bytes that are in place on return.
        """
        if nbytes > self.state.cache.largest:
            return None
        cdef Handle loan = self.blank(Handle, layout_of(nbytes, BYTE), None)
        cdef Request request = Request.__new__(Request)
        cdef DeviceBlock block
        request.describe(loan.extent(), 0, loan.own_queue, True, None)
        request.make_plain(flags)
        try:
            block = self.state.allocate(request)
            if block is None:
                return None
            loan.adopt(block)
            if contents is not None:
                loans.write_privately(self.state, block.memory, contents)
        except DriverShortageError:
            return None
        return loan

    cdef Handle blank(self, cls, Layout layout, queue):
        if queue is None:
            return new_handle(cls, self, self.state, layout, self.state.main_queue, self.queue)
        return new_handle(cls, self, self.state, layout, self.state.queue_for(queue), queue)

    cdef give_block(self, Handle handle, int64_t least, bint is_lent, Queue queue):
        """`queue` is that of the block's first command."""
        cdef Request request = Request.__new__(Request)
        cdef DeviceBlock block = None
        request.describe(handle.extent(), least, queue, is_lent, handle.image)
        if is_lent and self.state.lends_plain:
            request.make_plain(READ_WRITE)
        if not request.least:
            self.state.require_open()
            self.state.cache.count_empty_request()
            return
        try:
            if request.nbytes <= self.state.cache.largest and not self.state.waiters:
                block = self.state.allocate(request)
        except DriverShortageError:
            pass
        if block is None:
            self.ladder.retry_allocation(self, Shortfall(handle, request))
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
        if gates is not None or not host_copies.write(handle, layout, array):
            send(handle, layout, target, array, gates)

    def read(self, Handle handle not None, out, queue, wait_for):
        cdef Layout layout = matching_layout(handle, out, "read()", True)
        cdef list gates = gates_of(self.state, wait_for, "read()")
        cdef Queue source = queue_of(handle, queue)
        result = host_copies.read(handle, layout, source, out, gates)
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

    def fetch(self, Handle handle not None, queue, wait_for):
        """Start a read into a new array, and return its future."""
        read = self.begin_read(handle, queue, wait_for)
        future = futures.Fetch(read, not self.state.traits.uses_callbacks)
        # On a simulator, or with no worker, no other thread could complete it.
        if read.is_over() or self.state.traits.is_simulator or not worker.is_running():
            future.exception()
        else:
            read.watch()
        return future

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
            event = host_copies.start_read(handle, layout, chosen, array)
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

    def copy(self, Handle target not None, Handle source not None, queue, wait_for, keep=None):
        """Copy between handles of this pool with one shape and dtype, and return the event."""
        cdef list gates = gates_of(self.state, wait_for, "copy_from()")
        return routes.copy_in_pool(target, source, queue, gates, keep)

    def copy_from_pool(self, Handle target not None, Handle source not None, queue, wait_for):
        """The same from another pool, unless it is empty. None leaves that to the host."""
        cdef list gates = gates_of(self.state, wait_for, "copy_from()")
        if source.state.context != self.state.context:
            return None
        return routes.copy_between_pools(target, source, queue, gates)

    cpdef launch(
        self, kernel, global_size, tuple arguments, local_size, global_offset, bint round_up, queue,
        wait_for, keep=None,
    ):
        """Enqueue a kernel and return its event. `keep` lives until the kernel has ended.

        Return None, with nothing changed, if Python has to convert something first or to refuse it.
        """
        cdef Launch launch = plan_launch(
            self.state, kernel, global_size, arguments, local_size, global_offset, round_up, queue,
            self.queue, wait_for, keep,
        )
        return None if launch is None else self.submit(launch)

    cpdef submit(self, Launch launch):
        return launch.run()

    def checked_events(self, wait_for, str caller):
        """Return a caller's wait list as a list, or raise what a command behind it would."""
        events = list(wait_for) if isinstance(wait_for, Iterable) else wait_for
        gates_of(self.state, events, caller)
        return events or []

    def release_note(self, handle):
        """Return where a handle that is about to be released was allocated and released.

        Only check mode is asked.
        """

    def borrow(self, Handle buffer not None, queue):
        """Return a loan of a buffer's block, behind its commands so far."""
        return loans.borrow(buffer, queue)

    def end_borrow(self, Handle loan not None, queue, events):
        """Count all that is on the queue, and `events`, as one write of the borrowed block."""
        if not self.state.is_closed:
            loans.end_borrow(loan, queue, events)

    def resize_in_place(self, Handle buffer not None, shape, bint preserve):
        """Change a buffer's shape, and return whether its block was big enough for that."""
        return moves.resize_in_place(buffer, layout_of(shape, buffer.dtype), preserve)

    def move(self, Handle buffer not None, Handle spare not None, bint preserve):
        """Give `buffer` the shape and block of `spare`, which gets the old block."""
        moves.move(buffer, spare, preserve)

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
        assign(self.state.copier, target, source)

    def refresh(self):
        """Bring the books up to date with releases and with the device."""
        self.state.refresh()

    def stats(self):
        self.refresh()
        return self.state.cache.stats()

    def finish(self):
        self.state.require_open()
        wait_for_all(self.state, True)
        futures.complete_ended()
        failure = self.state.tracker.take_failure()
        if failure is not None:
            raise failure_error(failure)

    def close(self, bint waits):
        cdef PoolState state = self.state
        if state.is_closed or is_forked():
            return
        if waits:  # Ctrl-C during this wait leaves the pool open.
            wait_for_all(state)
        state.close()
        if waits:
            wait_for_all(state)  # For other threads' work.
            futures.complete_ended()
        # No other thread runs once the interpreter is ending.
        if waits and not is_finalizing():
            state.copier.join()
            if state.free_if_done():
                worker.join_if_idle()


@cython.final
cdef class Shortfall:
    """A handle that has got no block at the first try, for the recovery ladder to try again."""

    cdef Handle handle
    cdef Request request

    def __init__(self, Handle handle not None, Request request not None):
        self.handle, self.request = handle, request
        request.forgo_growth()

    @property
    def nbytes(self):
        """Exact, even beyond 64 bits."""
        return self.handle.exact_extent() or 1

    def attempt(self, bint takes_busy):
        """Take a free block, or make one that just fits. Return whether the handle has one now."""
        cdef PoolState state = self.handle.state
        cdef DeviceBlock block = state.reuse(self.request, False)
        if block is None:
            block = state.grow(self.request, True)
        if block is None and takes_busy:
            block = state.reuse(self.request, True)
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
    cdef cnp.ndarray plain = <cnp.ndarray>array
    if plain.descr != layout.dtype or not layout.has_shape_of(plain):
        raise mismatch_error(caller, array.shape, plain.descr, layout.shape, layout.dtype)
    return layout
