"""Locks, signals and what is true of the whole process, on CPython's portable calls."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
)
from libc.stdlib cimport calloc, free

import os

from ..errors import ClosedError, DeviceError, Error


cdef extern from "Python.h":
    int PyGC_Enable()
    int PyGC_Disable()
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
    if not signal.is_set:
        signal.is_set = True
        PyThread_release_lock(signal.wake)
    cdef Signal *also = signal.also
    PyThread_release_lock(signal.guard)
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


cdef Signal *never_set = new_signal()


cdef void sleep(double seconds) noexcept nogil:
    wait_for_signal(never_set, seconds)


cdef nap():
    """Let other threads and signal handlers run for a moment."""
    with nogil:
        sleep(50e-6)
    PyErr_CheckSignals()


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
    cdef double seconds = -1 if timeout is None else timeout
    with nogil:
        wait_for_signal(worker_signal, seconds)
        wait_for_signal(worker_hurry, pause)
        wait_for_signal(worker_signal, 0)
    is_worker_woken = False


# Threads that are inside the driver without the GIL. It must not unload under them at exit.
cdef int driver_threads = 0
cdef PyThread_type_lock driver_threads_guard = PyThread_allocate_lock()


cdef int count_driver_threads(int change) noexcept nogil:
    global driver_threads
    PyThread_acquire_lock(driver_threads_guard, WAIT_LOCK)
    driver_threads += change
    cdef int count = driver_threads
    PyThread_release_lock(driver_threads_guard)
    return count


cdef void enter_driver() noexcept nogil:
    count_driver_threads(1)


cdef void leave_driver() noexcept nogil:
    count_driver_threads(-1)


cdef int threads_in_driver() noexcept nogil:
    return count_driver_threads(0)


cdef bint has_used_opencl = False
cdef bint has_forked = False


cpdef bint is_forked() noexcept:
    """Return whether this process is a fork of one that had used OpenCL."""
    return has_forked


cdef require_usable(bint is_closed):
    require_unforked()
    if is_closed:
        raise ClosedError("This pool is closed. Make a new one.")


cpdef require_unforked():
    """Call before using OpenCL."""
    global has_used_opencl
    if has_forked:
        raise DeviceError(
            "OpenCL cannot be used in a forked child of a process that has used it. "
            "Start workers with multiprocessing's 'spawn' method, and give each its own pool."
        )
    has_used_opencl = True


def _after_fork():
    global has_forked
    has_forked = has_used_opencl


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cython.no_gc
cdef class Lock:
    """A pool's lock, under which no Python code runs.

    The GIL guards its fields, so taking it costs no system call. It is contended only while its
    holder has let go of the GIL for a driver call. The collector is paused meanwhile, because
    before Python 3.12 any allocation could start it, and so run finalizers.
    """

    cdef acquire(self):
        cdef unsigned long thread = PyThread_get_thread_ident()
        require_unforked()
        while self.holder:
            # In the second case, the holder is a daemon thread that will never run again.
            if self.holder == thread or is_finalizing():
                raise Error("The pool is in the middle of a driver call that cannot return first.")
            nap()
        self.holder = thread
        self.pause_collector()

    cdef void release(self) noexcept:
        self.resume_collector()
        self.holder = 0

    cdef void pause_collector(self) noexcept:
        self.was_collecting = PyGC_Disable()

    cdef void resume_collector(self) noexcept:
        """Call also before letting go of the GIL, so that no other thread sees the pause."""
        if self.was_collecting:
            PyGC_Enable()
