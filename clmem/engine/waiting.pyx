"""Waits that leave the GIL free, and that Ctrl-C can interrupt. Call them with no lock held.

The driver's own wait allows no signal through, and on NVIDIA it also waits for other queues.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic

from .opencl cimport (
    EVENT_STATUS,
    api,
    cl_int,
    describe_status,
    retain_event,
    set_callback,
)
from .system cimport (
    enter_driver,
    leave_driver,
    put_back_signal,
    take_signal,
    wait_for_signal,
    yield_processor,
)
from .tracker cimport failure_error

# A small round on a GPU ends within this time, sooner than the GIL could change hands.
cdef double GIL_HELD_SECONDS = 60e-6
# Sleeping costs 50 µs or more, so a wait with no callback to rely on spins at first.
cdef double SPIN_SECONDS = 0.002
# Later, each sleep is a small share of the time waited so far, which bounds the overshoot.
cdef double SLEEP_SHARE = 1.0 / 64
cdef double LONGEST_SLEEP = 0.002
# How often a long wait looks for signals, and for a failure that its event does not show.
cdef double SLICE_SECONDS = 0.03


@cython.no_gc
cdef class EventWaiter:
    """One wait for one event, taken a slice of time after another."""

    def __dealloc__(self):
        if self.signal != NULL:
            put_back_signal(self.signal)

    cdef sleep(self):
        """Return when the event has ended, or it is time to look for signals and failures."""
        enter_driver()
        with nogil:
            self.watch()
            leave_driver()
        PyErr_CheckSignals()

    cdef void watch(self) noexcept nogil:
        cdef double now = monotonic(), deadline = now + SLICE_SECONDS
        if self.has_ended:
            # It has failed before the commands ahead of it have ended.
            wait_for_signal(self.signal, LONGEST_SLEEP)
        while now < deadline and not self.poll():
            if now - self.started < self.spin:
                yield_processor()
            elif self.has_callback:
                wait_for_signal(self.signal, deadline - now)
            else:
                wait_for_signal(self.signal, min((now - self.started) * SLEEP_SHARE, LONGEST_SLEEP))
            now = monotonic()

    cdef bint poll(self) noexcept nogil:
        """A refusal counts as an end too. Whoever asks again with the GIL raises it."""
        cdef cl_int status = 0
        cdef cl_int code = api.GetEventInfo(
            self.event.event, EVENT_STATUS, sizeof(status), &status, NULL
        )
        self.has_ended = code or status <= 0
        return self.has_ended


cdef EventWaiter new_waiter(cl_event event, Traits *traits):
    cdef EventWaiter waiter = EventWaiter.__new__(EventWaiter)
    waiter.event, waiter.signal, waiter.started = retain_event(event), take_signal(), monotonic()
    waiter.has_callback = traits.uses_callbacks and not set_callback(event, waiter.signal)
    # On a CPU, spinning takes a processor from the very work that is waited for.
    waiter.spin = 0 if traits.is_cpu else SPIN_SECONDS
    return waiter


cdef flush(PoolState state, Command command):
    state.lock.acquire()
    try:
        command.queue.flush()
    finally:
        state.unlock()


cdef spin(PoolState state, Command command, double deadline):
    while not state.tracker.retire_up_to(command) and monotonic() < deadline:
        pass


cdef wait_until_retired(PoolState state, Command command, bint raises, bint gives_up=False):
    cdef double deadline = 0 if state.traits.is_cpu else monotonic() + GIL_HELD_SECONDS
    cdef EventWaiter waiter = None
    cdef Command previous
    cdef cl_int status
    while True:
        state.lock.acquire()
        try:
            if not state.traits.starts_unflushed:
                command.queue.flush()
            if deadline and command.event != NULL and command.queue.in_order and command.previous:
                # The earlier ones are retired while the host would only be waiting.
                previous = <Command>command.previous
                spin(state, previous, deadline)
            spin(state, command, deadline)
            deadline = 0
            if gives_up and state.tracker.is_stuck_after_failure(command.queue):
                return
            if command.event == NULL:
                return
            command.queue.flush()
            if waiter is None:
                waiter = new_waiter(command.event, &state.traits)
            elif raises:
                # NVIDIA passes a failure on to the commands that wait for it only later.
                status = command.failed_status()
                if status:
                    raise failure_error(describe_status(status))
        finally:
            state.unlock()
        waiter.sleep()


cdef wait(PoolState state, Command command):
    """Wait until `command` has ended. Raise DeviceError if its result is lost."""
    if command.event != NULL:
        wait_until_retired(state, command, True)
    if command.failure is not None:
        raise failure_error(command.failure)


cdef wait_for_all(PoolState state, bint gives_up=False):
    """Wait for the commands enqueued so far, whether they succeed or fail.

    If it `gives_up`, a failure ends the wait for user events. Their caller may not set them before
    it has heard of the failure, and only some drivers fail the commands that are behind one.
    """
    state.lock.acquire()
    try:
        state.catch_up()
        state.tracker.flush()
        commands = state.tracker.unfinished()
    finally:
        state.unlock()
    for command in commands:
        wait_until_retired(state, command, False, gives_up)
