# Waits that leave the GIL free, and that Ctrl-C can interrupt. Call them with no lock held.
#
# The driver's own wait allows no signal through, and on NVIDIA it also waits for other queues.
# Where a driver needs that wait, another thread makes it.

# A small round on a GPU ends within this time, sooner than the GIL could change hands.
cdef double GIL_HELD_SECONDS = 60e-6
# Sleeping costs 50 µs or more, so a wait with no callback to rely on spins at first.
cdef double SPIN_SECONDS = 0.002
# How often a long wait looks for signals, and for a failure that its event does not show.
cdef double SLICE_SECONDS = 0.03
# A thread that waits in the driver may be late to return, if it has begun to run later commands. So
# the caller also polls, at this pace. Any faster, and each sleep would have to reset the system's
# timer, which a short wait feels.
cdef double DRIVER_WAIT_LOOK_SECONDS = 0.005


@cython.no_gc
@cython.final
cdef class EventWaiter:
    """One wait for one event, taken a slice of time after another."""

    cdef Event event
    cdef Traits *traits
    cdef Signal *signal
    cdef bint has_callback
    cdef bint has_ended
    cdef double started
    cdef double spin
    # None, or the wait for the same event inside the driver.
    cdef DriverWait driver_wait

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
        # A long wait gets a thread in the driver even if `new_waiter` found another one there.
        if self.traits.wait_does_work and self.driver_wait is None and not self.has_ended:
            self.driver_wait = wait_in_driver(self.event, self.signal)

    cdef void watch(self) noexcept nogil:
        cdef double now = perf_counter(), deadline = now + SLICE_SECONDS
        if self.has_ended:
            # It has failed before the commands ahead of it have ended.
            sleep(LONGEST_PAUSE)
        while now < deadline and not self.poll():
            if now - self.started < self.spin:
                yield_processor()
            elif self.has_callback:
                wait_for_signal(self.signal, deadline - now)
            elif self.driver_wait is not None:
                wait_for_signal(self.signal, DRIVER_WAIT_LOOK_SECONDS)
            else:
                sleep(pause_after(now - self.started))
            now = perf_counter()

    cdef bint poll(self) noexcept nogil:
        """A refusal counts as an end too. Whoever asks again with the GIL raises it."""
        self.has_ended = status_or_refusal(self.event.event) <= 0
        return self.has_ended


cdef EventWaiter new_waiter(cl_event event, Traits *traits):
    cdef EventWaiter waiter = EventWaiter.__new__(EventWaiter)
    waiter.event, waiter.signal = retain_event(event, traits), take_signal()
    waiter.traits, waiter.started = traits, perf_counter()
    # One thread in the driver is enough to do its work, and more only cost their hand-overs.
    if traits.wait_does_work and not count_busy_wait_threads():
        waiter.driver_wait = wait_in_driver(waiter.event, waiter.signal)
    # A callback would wake the caller while that thread still has the processor, which is slower.
    if traits.uses_callbacks and waiter.driver_wait is None:
        waiter.has_callback = not set_callback(event, waiter.signal)
    # On a CPU, spinning takes a processor from the very work that is waited for.
    waiter.spin = 0 if traits.is_cpu else SPIN_SECONDS
    return waiter


cdef cl_int wait_untracked(list events, Traits *traits) except? -1:
    """Wait for flushed events that are no tracked command's. The first must have its queue.

    Return 0, or a negative status as soon as any has failed.
    """
    cdef Event event, first = events[0]
    cdef EventWaiter waiter = new_waiter(first.event, traits)
    while True:
        statuses = [status_despite_reset(event, status_of(event.event)) for event in events]
        if min(statuses) < 0 or not any(statuses):
            return min(statuses) or synchronize(1, &first.event)
        waiter.sleep()


def wait_for_foreign(queue, list events not None, traits):
    """Wait for all that is on a queue of no pool's, and for events. Raise if any has failed."""
    cdef Traits facts = dataclasses.asdict(traits)
    cdef Event marker = new_marker(address_of(queue), &facts)
    check(api.Flush(address_of(queue)), "clFlush")
    cdef list awaited = [marker]
    for wrapper in events:
        if status_of(address_of(wrapper)) > 0:
            awaited.append(retain_event(address_of(wrapper), &facts))
        else:  # Its queue may be gone.
            awaited.append(adopt_event(new_event(NULL, &facts), address_of(wrapper)))
    cdef cl_int status = wait_untracked(awaited, &facts)
    if status:
        raise DeviceError(f"A command on the pyopencl array failed with {describe_status(status)}.")


cdef flush(Tracker tracker, Command command):
    tracker.lock.acquire()
    try:
        command.queue.flush()
    finally:
        tracker.lock.release()


cdef spin(Tracker tracker, Command command, double deadline):
    while not tracker.retire_up_to(command) and perf_counter() < deadline:
        pass


cdef wait_until_retired(Tracker tracker, Command command, bint raises, bint gives_up=False):
    cdef double deadline = 0 if tracker.traits.is_cpu else perf_counter() + GIL_HELD_SECONDS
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
            else:
                # NVIDIA passes a failure on to the commands that wait for it only later.
                status = command.failed_status() if raises else 0
                if status:
                    raise failure_error(describe_status(status))
                look_for_reset(tracker)
        finally:
            tracker.lock.release()
        waiter.sleep()


cdef wait(Tracker tracker, Command command):
    """Wait until `command` has ended. Raise DeviceError if its result is lost."""
    if not command.is_retired:
        wait_until_retired(tracker, command, True)
    if command.failure is not None:
        raise failure_error(command.failure)
