# Signals that any thread may set without the GIL, on CPython's portable locks.

cdef struct Signal:
    # Locked while the signal is clear.
    PyThread_type_lock wake
    # Guards `is_set`.
    PyThread_type_lock guard
    bint is_set
    # Another that is set with it, or NULL.
    Signal *also
    Signal *next_spare

cdef extern from "Python.h":
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int) nogil


cdef Signal *new_signal() except NULL:
    cdef Signal *signal = <Signal *>calloc(1, sizeof(Signal))
    if signal == NULL:
        raise MemoryError
    signal.wake, signal.guard = PyThread_allocate_lock(), PyThread_allocate_lock()
    if signal.wake == NULL or signal.guard == NULL:
        raise MemoryError
    PyThread_acquire_lock(signal.wake, NOWAIT_LOCK)
    return signal


cdef void free_signal(Signal *signal) noexcept:
    if signal != NULL:
        set_signal(signal)  # A lock must be open to be freed.
        PyThread_free_lock(signal.wake)
        PyThread_free_lock(signal.guard)
        free(signal)


cdef Signal *spare_signals = NULL


cdef Signal *take_signal() except NULL:
    """Return a signal for a callback. It may be set already.

    OpenCL cannot cancel a callback, so these are recycled and never freed. A late callback then
    only wakes some sleeper early, who looks at its event again.
    """
    global spare_signals
    cdef Signal *signal = spare_signals
    if signal == NULL:
        return new_signal()
    spare_signals = signal.next_spare
    return signal


cdef void put_back_signal(Signal *signal) noexcept:
    global spare_signals
    signal.next_spare = spare_signals
    spare_signals = signal


cdef void set_signal(Signal *signal) noexcept nogil:
    PyThread_acquire_lock(signal.guard, WAIT_LOCK)
    cdef bint was_set = signal.is_set
    cdef Signal *also = signal.also
    signal.is_set = True
    PyThread_release_lock(signal.guard)
    # Not under the guard: the sleeper may take this processor at once, and then needs it.
    if not was_set:
        PyThread_release_lock(signal.wake)
    if also != NULL:
        set_signal(also)


cdef bint wait_for_signal(Signal *signal, double seconds) noexcept nogil:
    """Clear the signal once it is set, and say whether it was. Negative seconds are for ever."""
    cdef long long microseconds = <long long>(seconds * 1e6) if seconds >= 0 else -1
    if PyThread_acquire_lock_timed(signal.wake, microseconds, 0) != 1:
        return False
    PyThread_acquire_lock(signal.guard, WAIT_LOCK)
    signal.is_set = False
    PyThread_release_lock(signal.guard)
    return True


cdef nap():
    """Let other threads and signal handlers run for a moment."""
    with nogil:
        sleep(50e-6)
    PyErr_CheckSignals()
