"""Keeps the driver from unloading under work in flight, once the interpreter is done with pools.

This runs as the interpreter's own dictionary is cleared: after every exit handler and every
module's finalizers, and when no daemon thread can make another call. Until then, a pool works as
ever. Nothing here may need a module, since they are all gone by then.
"""

cimport cython
from cpython.time cimport monotonic

from .opencl cimport api
from .queues cimport Queue
from .state cimport PoolState, states
from .system cimport is_forked, sleep, threads_in_driver


cdef extern from "Python.h":
    void *PyInterpreterState_Get()
    void *PyInterpreterState_GetDict(void *)

# Exit waits this long for commands that are running, and again for a daemon thread's build.
cdef double RUNNING_SECONDS = 3.0
# And this long for commands that are held back to start.
cdef double HELD_BACK_SECONDS = 0.2
cdef double STEP_SECONDS = 0.002


cdef bint is_usable(PoolState state) noexcept:
    # A daemon thread that holds a lock is inside the driver, and will never come back.
    return not (state.lock.holder or state.traits.is_simulator)


cdef wait_for_commands():
    cdef double started = monotonic(), moved_at = started
    cdef Py_ssize_t retired
    cdef bint is_busy = True
    cdef PoolState state
    for state in states:
        if state.returns.has_lent and is_usable(state):
            state.returns.fence(True)
    while is_busy and monotonic() < min(started + RUNNING_SECONDS, moved_at + HELD_BACK_SECONDS):
        is_busy = False
        for state in states:
            if not is_usable(state):
                continue
            retired = state.tracker.retired
            state.tracker.flush()
            state.tracker.retire_all()
            # A marker does not show whether the unseen commands ahead of it are running.
            is_running = state.returns.has_lent and state.tracker.is_busy()
            is_running = is_running or state.tracker.is_running(state.traits.held_status)
            if is_running or state.tracker.retired > retired:
                moved_at = monotonic()
            is_busy |= state.tracker.is_busy()
        if is_busy:
            sleep(STEP_SECONDS)


cdef void wait_for_threads() noexcept:
    cdef double deadline = monotonic() + RUNNING_SECONDS
    while threads_in_driver() and monotonic() < deadline:
        sleep(STEP_SECONDS)


cdef release_queues():
    cdef PoolState state
    for state in states:
        for queue in state.tracker.queues if state.traits.exit_waits_for_queues else ():
            if (<Queue>queue).queue != NULL:
                api.ReleaseCommandQueue((<Queue>queue).queue)


@cython.internal
cdef class Shutdown:
    def __dealloc__(self):
        if is_forked():
            return
        try:
            wait_for_commands()
        except Exception:  # A driver that refuses calls runs nothing either.
            pass
        wait_for_threads()
        release_queues()


(<dict>PyInterpreterState_GetDict(PyInterpreterState_Get()))["clmem"] = Shutdown()
