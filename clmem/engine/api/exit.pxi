# Keeps the driver from unloading under work in flight, once the interpreter is done with pools.
#
# `Shutdown` runs as the interpreter's own dictionary is cleared: after every exit handler and every
# module's finalizers, and when no daemon thread can make another call. Until then, a pool works as
# ever. Nothing that it calls may need a module, since they are all gone by then.

cdef extern from "Python.h":
    void *PyInterpreterState_Get()
    void *PyInterpreterState_GetDict(void *)

# Exit waits this long for commands that are running, and again for a daemon thread's build.
cdef double RUNNING_SECONDS = 3.0
# And this long for commands that are held back to start.
cdef double HELD_BACK_SECONDS = 0.2
cdef double STEP_SECONDS = 0.002

cdef double seconds_waited = 0


cdef bint is_usable(PoolState state) noexcept:
    # A daemon thread that holds a lock is inside the driver, and will never come back.
    return not (state.lock.holder or state.traits.is_simulator)


def wait_in_exit_handler(is_done):
    """Wait for ``is_done()`` while commands are running, out of the time that exit has for them.

    Return whether it came true in time.
    """
    global seconds_waited
    cdef double started = perf_counter(), moved_at = started
    cdef PoolState state
    cdef bint is_true = False
    while not is_true and has_time(started, moved_at):
        for state in list(states):
            with state.lock:
                moved_at = perf_counter() if is_moving(state) else moved_at
        with nogil:
            sleep(STEP_SECONDS)
        is_true = is_done()
    seconds_waited += perf_counter() - started
    return is_true


cdef bint has_time(double started, double moved_at) noexcept:
    deadline = min(started + RUNNING_SECONDS - seconds_waited, moved_at + HELD_BACK_SECONDS)
    return perf_counter() < deadline


cdef bint is_moving(PoolState state) except -1:
    """Retire what has ended, and return whether there was any, or a command is running."""
    cdef int64_t completed = state.tracker.completed
    if state.traits.is_simulator:
        return False
    state.tracker.cover_all()
    state.tracker.flush()
    state.tracker.retire_all()
    # A marker does not show whether the unseen commands ahead of it are running.
    if state.tracker.completed > completed or (state.fences.has_lent and state.tracker.is_busy()):
        return True
    return state.tracker.is_running()


cdef wait_for_commands():
    cdef double started = perf_counter(), moved_at = started
    cdef bint is_busy = True
    cdef PoolState state
    for state in states:
        if state.fences.has_lent and is_usable(state):
            state.fences.fence(True)
    while is_busy and has_time(started, moved_at):
        # A thread that has waited for the last command may still be on its way out of the driver.
        is_busy = count_busy_wait_threads() > 0
        for state in states:
            if is_usable(state):
                moved_at = perf_counter() if is_moving(state) else moved_at
                is_busy |= state.tracker.is_busy()
        if is_busy:
            sleep(STEP_SECONDS)


cdef void wait_for_threads() noexcept:
    cdef double deadline = perf_counter() + RUNNING_SECONDS
    while threads_in_driver() and perf_counter() < deadline:
        sleep(STEP_SECONDS)


cdef release_queues():
    """Spare the exit a driver's own wait for the queues that were not released."""
    cdef PoolState state
    cdef Queue queue
    cdef cl_uint count
    # By address, since all pools share one reference to a queue.
    cdef dict counts = {}
    for state in states:
        for queue in state.tracker.queues if state.traits.exit_waits_for_queues else ():
            if queue.queue == NULL:
                continue
            count = 1
            # The frames of a daemon thread are never freed, and may hold the other references.
            if is_usable(state) and has_running_command(queue, state.traits.held_status):
                api.GetCommandQueueInfo(
                    queue.queue, QUEUE_REFERENCE_COUNT, sizeof(count), &count, NULL
                )
            counts[<size_t>queue.queue] = max(count, counts.get(<size_t>queue.queue, 0))
    for address, count in counts.items():
        for _ in range(count):
            api.ReleaseCommandQueue(<cl_queue><size_t>address)


cdef bint has_running_command(Queue queue, cl_int held_status) except -1:
    cdef Command command
    for command in foremost(queue):
        if not command.owns_event or 0 < status_or_refusal(command.event) < held_status:
            return True
    return False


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
