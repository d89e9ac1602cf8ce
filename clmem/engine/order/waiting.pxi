# Waits that leave the GIL free, and that Ctrl-C can interrupt. Call them with no lock held.
#
# The driver's own wait allows no signal through, and on NVIDIA it also waits for other queues.

# A small round on a GPU ends within this time, sooner than the GIL could change hands.
cdef double GIL_HELD_SECONDS = 60e-6
# Sleeping costs 50 µs or more, so a wait with no callback to rely on spins at first.
cdef double SPIN_SECONDS = 0.002
# How often a long wait looks for signals, and for a failure that its event does not show.
cdef double SLICE_SECONDS = 0.03


@cython.no_gc
@cython.final
cdef class EventWaiter:
    """One wait for one event, taken a slice of time after another."""

    cdef Event event
    cdef Signal *signal
    cdef bint has_callback
    cdef bint has_ended
    cdef double started
    cdef double spin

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
            wait_for_signal(self.signal, LONGEST_PAUSE)
        while now < deadline and not self.poll():
            if now - self.started < self.spin:
                yield_processor()
            elif self.has_callback:
                wait_for_signal(self.signal, deadline - now)
            else:
                wait_for_signal(self.signal, pause_after(now - self.started))
            now = monotonic()

    cdef bint poll(self) noexcept nogil:
        """A refusal counts as an end too. Whoever asks again with the GIL raises it."""
        self.has_ended = status_or_refusal(self.event.event) <= 0
        return self.has_ended


cdef EventWaiter new_waiter(cl_event event, Traits *traits):
    cdef EventWaiter waiter = EventWaiter.__new__(EventWaiter)
    waiter.event, waiter.signal, waiter.started = retain_event(event), take_signal(), monotonic()
    waiter.has_callback = traits.uses_callbacks and not set_callback(event, waiter.signal)
    # On a CPU, spinning takes a processor from the very work that is waited for.
    waiter.spin = 0 if traits.is_cpu else SPIN_SECONDS
    return waiter


cdef flush(Tracker tracker, Command command):
    tracker.lock.acquire()
    try:
        command.queue.flush()
    finally:
        tracker.lock.release()


cdef spin(Tracker tracker, Command command, double deadline):
    while not tracker.retire_up_to(command) and monotonic() < deadline:
        pass


cdef wait_until_retired(Tracker tracker, Command command, bint raises, bint gives_up=False):
    cdef double deadline = 0 if tracker.traits.is_cpu else monotonic() + GIL_HELD_SECONDS
    cdef EventWaiter waiter = None
    cdef Command previous
    cdef cl_int status
    while True:
        tracker.lock.acquire()
        try:
            tracker.cover_command(command)
            if not tracker.traits.starts_unflushed:
                command.queue.flush()
            previous = command.earlier() if deadline and not command.is_retired else None
            if previous is not None and previous.event != command.event and command.queue.in_order:
                # The earlier ones are retired while the host would only be waiting.
                spin(tracker, previous, deadline)
            spin(tracker, command, deadline)
            deadline = 0
            if gives_up and tracker.is_stuck_after_failure(command.queue):
                return
            if command.is_retired:
                return
            command.queue.flush()
            if waiter is None:
                waiter = new_waiter(command.event, &tracker.traits)
            elif raises:
                # NVIDIA passes a failure on to the commands that wait for it only later.
                status = command.failed_status()
                if status:
                    raise failure_error(describe_status(status))
        finally:
            tracker.lock.release()
        waiter.sleep()


cdef wait(Tracker tracker, Command command):
    """Wait until `command` has ended. Raise DeviceError if its result is lost."""
    if not command.is_retired:
        wait_until_retired(tracker, command, True)
    if command.failure is not None:
        raise failure_error(command.failure)
