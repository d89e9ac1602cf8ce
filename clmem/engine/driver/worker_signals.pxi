# How the engine wakes the background thread, and how that sleeps.

# Set by new commands and by their callbacks. The worker sleeps on it.
cdef Signal *worker_signal = new_signal()
# This wakes it too, and cuts its pause short.
cdef Signal *worker_hurry = new_signal()
worker_hurry.also = worker_signal
# Spares all but the first command between two visits the cost of setting the signal.
cdef bint is_worker_woken = False


cdef void wake_worker() noexcept:
    global is_worker_woken
    if not is_worker_woken and not has_forked:
        is_worker_woken = True
        set_signal(worker_signal)


def hurry_worker(reference=None):
    """It can be a weak reference's callback."""
    if not has_forked:
        set_signal(worker_hurry)


def sleep_as_worker(timeout, double pause):
    """Sleep until woken or for `timeout` seconds (None is for ever), and then for `pause`."""
    global is_worker_woken
    timeout = timeout and clock.real_seconds(timeout)
    cdef double seconds = -1 if timeout is None else timeout
    with nogil:
        wait_for_signal(worker_signal, seconds)
        wait_for_signal(worker_hurry, pause)
        wait_for_signal(worker_signal, 0)
    is_worker_woken = False
