# The clock by which clmem decides that it has waited long enough, and the pace of its polling.

# Each pause is a small share of the time waited so far, which bounds the overshoot.
cdef double PAUSE_SHARE = 1.0 / 64
cdef double LONGEST_PAUSE = 0.002


cdef inline double pause_after(double waited) noexcept nogil:
    return min(waited * PAUSE_SHARE, LONGEST_PAUSE)


cdef class Clock:
    """Tests put a subclass in its place, with `use_clock`."""

    cpdef double now(self) except? -1:
        return perf_counter()

    cpdef pause(self, double waited):
        """Sleep between two looks of a wait that has lasted this long."""
        with nogil:
            sleep(pause_after(waited))
        PyErr_CheckSignals()

    cpdef real_seconds(self, double seconds):
        """Return how long a thread must sleep for `seconds` to pass, or None for ever."""
        return seconds


cdef Clock clock = Clock()


def use_clock(Clock replacement not None):
    """Return the one that it replaces."""
    global clock
    replaced, clock = clock, replacement
    return replaced


def now():
    return clock.now()


def poll(is_done, double timeout):
    """Call `is_done` until it is true or `timeout` seconds have passed, and say which."""
    cdef double waited, started = clock.now()
    while not is_done():
        waited = clock.now() - started
        if waited >= timeout:
            return False
        clock.pause(waited)
    return True
