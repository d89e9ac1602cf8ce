"""The loop of `Pool.map`: rounds of upload, step and read, with several in flight."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from .core cimport Engine
from .handles cimport Handle
from .layouts cimport layout_like
from .operations cimport Marker
from .queues cimport Command, Queue
from .reads cimport Read
from .state cimport PoolState
from .transfers cimport as_array, is_staged, start_send
from .waiting cimport flush, wait

import numbers

import numpy as np

from ..errors import ArgumentError, DeviceError

cnp.import_array()

# Up to this size, a copy costs less than the wait between two queues does.
cdef int64_t SMALL = 64 << 10
# By default, two rounds are in flight. While the device lags there are up to four: one each for
# the upload, the kernel and the read, and one for the host to be late.
cdef Py_ssize_t FEWEST = 2, MOST = 4
# Asking whether a small round has ended costs a fifth of it, so one question settles many. It is
# about a round that is `LAG` behind the newest.
cdef Py_ssize_t MOST_IF_SMALL = 16, LAG = 2
# These are passed on as they are, both to a step and from it.
cdef tuple PLAIN = (type(None), str, np.generic, numbers.Number)
cdef object END = object()


def stream(Engine engine not None, cls, step, bint spreads, source, Py_ssize_t depth):
    """Yield each item's result. If `spreads`, a tuple's members are the step's arguments.

    A `depth` of 0 leaves it to `wants_another`.
    """
    cdef list rounds = []
    cdef bint has_ended = False
    error = None
    try:
        while rounds or not has_ended:
            while not has_ended and wants_another(rounds, depth):
                try:
                    has_ended = not start_round(rounds, engine, cls, step, spreads, source)
                except Exception as raised:
                    has_ended, error = True, raised
            if len(rounds) > MOST and not (<Round>rounds[0]).is_retired():
                (<Round>rounds[-1 - LAG]).has_ended()
            if rounds:
                yield (<Round>rounds.pop(0)).finish()
        if error is not None:
            raise error
    finally:
        error = None
        rounds.clear()


cdef bint wants_another(list rounds, Py_ssize_t depth) except -1:
    if not rounds:
        return True
    cdef Round oldest = rounds[0], newest = rounds[-1]
    if not newest.another_would_fit():
        return False
    if depth or len(rounds) < FEWEST:
        return len(rounds) < (depth or FEWEST)
    if newest.largest_copy <= SMALL:
        return len(rounds) < MOST_IF_SMALL and not oldest.is_retired()
    return len(rounds) < MOST and not oldest.has_ended()


cdef bint start_round(list rounds, Engine engine, cls, step, bint spreads, source) except -1:
    """Add the next item's round, and return whether there was one."""
    engine.state.require_open()
    item = next(source, END)
    if item is END:
        return False
    cdef Round started = Round.__new__(Round)
    started.engine, started.cls, started.uploads, started.sends = engine, cls, [], []
    started.device_lags = len(rounds) >= FEWEST
    started.start(step, spreads, item)
    rounds.append(started)
    return True


cdef same_kind(model, list members):
    return model._make(members) if hasattr(model, "_make") else tuple(members)


@cython.no_gc
@cython.final
@cython.internal
cdef class Round:
    """One item. Once it has started, it holds no device memory and uses no array of the source."""

    cdef Engine engine
    cdef object cls
    cdef list uploads
    # The commands that copy straight from the source's arrays.
    cdef list sends
    # What the step returned, with a `Read` in place of each handle.
    cdef object outcome
    # Its last read or, with nothing to read, a marker. A step may return another pool's buffer.
    cdef Command last
    cdef PoolState last_state
    cdef bint device_lags
    cdef int64_t largest_copy
    cdef int64_t device_bytes
    cdef int64_t pinned_bytes

    cdef start(self, step, bint spreads, item):
        cdef PoolState state = self.engine.state
        cdef Marker marker
        try:
            given = self.upload(item)
            self.outcome = self.read(
                step(*given) if spreads and isinstance(item, tuple) else step(given)
            )
            if self.last is None:
                marker = Marker.__new__(Marker)
                marker.begin(state, state.main_queue, None)
                self.last, self.last_state = marker.submit(), state
                flush(state, self.last)
        except Exception:
            self.wait_for_sends()
            raise
        finally:
            for handle in self.uploads:
                (<Handle>handle).let_go()
        self.wait_for_sends()

    cdef wait_for_sends(self):
        """The source and the consumer may change an array as soon as either runs again."""
        for command in self.sends:
            wait(self.engine.state, <Command>command)

    cdef upload(self, item):
        if type(item) is not cnp.ndarray:
            if isinstance(item, tuple):
                return same_kind(item, [self.upload(member) for member in item])
            if isinstance(item, Handle) or isinstance(item, PLAIN):
                return item
        cdef cnp.ndarray array = as_array(item, "map()")
        cdef Engine engine = self.engine
        cdef int64_t nbytes = cnp.PyArray_NBYTES(array)
        self.device_bytes += nbytes
        self.pinned_bytes += nbytes
        self.largest_copy = max(self.largest_copy, nbytes)
        # The host waits for a copy straight from the array, which must not stand behind a kernel.
        if not self.overlaps(nbytes, not is_staged(engine.state, array)):
            self.uploads.append(engine.upload(self.cls, array, None, None))
            return self.uploads[-1]
        cdef Queue queue = engine.state.stream_queue(True)
        cdef Handle handle = engine.blank(self.cls, layout_like(array), None)
        engine.give_block(handle, 0, False, queue)
        self.uploads.append(handle)
        cdef Command command = start_send(handle, handle.layout, queue, array, None)
        if command is not None:
            self.sends.append(command)
            self.set_off(engine.state, command)
        return handle

    cdef read(self, value):
        if isinstance(value, Handle):
            return self.read_handle(<Handle>value)
        if isinstance(value, tuple):
            return same_kind(value, [self.read(member) for member in value])
        if cnp.PyArray_Check(value) or isinstance(value, PLAIN):
            return value
        raise ArgumentError(
            f"map(): the step returned {type(value).__name__}. It may return clmem's device "
            "memory, a NumPy array, a number, text, None, or a tuple of those."
        )

    cdef Read read_handle(self, Handle handle):
        cdef int64_t nbytes = handle.layout.nbytes
        cdef Read read = (<Engine>handle._engine).start_read(
            handle, None, None, self.overlaps(nbytes, len(self.sends))
        )
        if read.command is not None:
            self.last, self.last_state = read.command, read.state
            self.set_off(read.state, read.command)
        self.device_bytes += 0 if handle in self.uploads else nbytes
        self.pinned_bytes += nbytes
        self.largest_copy = max(self.largest_copy, nbytes)
        return read

    cdef bint overlaps(self, int64_t nbytes, bint is_direct) except -1:
        """Return whether a copy goes on a queue of its own, which pays only if the device lags."""
        # Check mode paints a new buffer on its own queue, and waits for every kernel anyway.
        if nbytes <= SMALL or self.engine.state.is_checked:
            return False
        return is_direct or self.device_lags

    cdef set_off(self, PoolState state, Command command):
        if not state.traits.starts_unflushed:
            flush(state, command)

    cdef bint another_would_fit(self) noexcept:
        """Return whether a round like this one would get its memory without waiting for any."""
        cdef PoolState state = self.engine.state
        if state.cache.room() < self.device_bytes:
            return False
        return not state.traits.has_own_memory or (
            state.heap.live + self.pinned_bytes <= state.heap.limit
        )

    cdef bint is_retired(self) noexcept:
        return self.last.event == NULL

    cdef bint has_ended(self) except -1:
        """Ask the driver. If it has, so have the commands ahead of it, which are retired too."""
        self.last_state.lock.acquire()
        try:
            return self.last_state.tracker.retire_up_to(self.last)
        except DeviceError:  # The wait for it will say so, in its turn.
            return False
        finally:
            self.last_state.unlock()

    cdef finish(self):
        wait(self.last_state, self.last)
        return arrays_of(self.outcome)


cdef arrays_of(outcome):
    if type(outcome) is Read:
        return (<Read>outcome).result()
    if isinstance(outcome, tuple):
        return same_kind(outcome, [arrays_of(member) for member in outcome])
    return outcome
