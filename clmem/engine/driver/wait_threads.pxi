# Threads that wait inside the driver for a caller, who sleeps and so stays open to Ctrl-C.
#
# They run no Python and need no GIL, so that the interpreter can end while one is stuck behind a
# user event. All pools share them.

cdef extern from "driver/portable.h" nogil:
    ctypedef size_t ThreadResult "clmem_thread_result"
    bint start_thread "clmem_start_thread" (ThreadResult (*)(void *) noexcept nogil, void *)

cdef enum:
    MOST_WAIT_THREADS = 32

# A thread ends when it has had no work for this long.
cdef double WAIT_THREAD_IDLE_SECONDS = 2.0

cdef struct WaitThread:
    Signal *has_work
    bint is_started
    # Its own references. `event` is NULL while it has no work.
    cl_event event
    cl_queue queue
    # Where the driver's answer goes, and what it then sets. NULL once no one cares.
    cl_int *code
    Signal *on_return

cdef WaitThread wait_threads[MOST_WAIT_THREADS]
# Guards their fields.
cdef PyThread_type_lock wait_threads_guard = PyThread_allocate_lock()


cdef ThreadResult serve_waits(void *argument) noexcept nogil:
    cdef WaitThread *thread = <WaitThread *>argument
    cdef bint has_work = True, is_woken = True
    while has_work or is_woken:
        is_woken = wait_for_signal(thread.has_work, WAIT_THREAD_IDLE_SECONDS)
        PyThread_acquire_lock(wait_threads_guard, WAIT_LOCK)
        has_work = thread.event != NULL
        thread.is_started = has_work or is_woken
        PyThread_release_lock(wait_threads_guard)
        if has_work:
            end_wait(thread, api.WaitForEvents(1, &thread.event))
    return 0


cdef void release_waited(cl_event event, cl_queue queue) noexcept nogil:
    api.ReleaseEvent(event)
    if queue != NULL:
        api.ReleaseCommandQueue(queue)


cdef void end_wait(WaitThread *thread, cl_int code) noexcept nogil:
    enter_driver()
    if not is_finalizing():
        release_waited(thread.event, thread.queue)
    leave_driver()
    PyThread_acquire_lock(wait_threads_guard, WAIT_LOCK)
    cdef Signal *on_return = NULL
    if thread.code != NULL:
        thread.code[0], on_return = code, thread.on_return
    thread.event, thread.code = NULL, NULL
    PyThread_release_lock(wait_threads_guard)
    if on_return != NULL:
        set_signal(on_return)


cdef WaitThread *free_wait_thread() except? NULL:
    """Return one that is running and has no work, or NULL if none can be had. Needs the guard."""
    cdef WaitThread *thread
    for index in range(MOST_WAIT_THREADS):
        thread = &wait_threads[index]
        if thread.event == NULL:
            if thread.has_work == NULL:
                thread.has_work = new_signal()
            thread.is_started = thread.is_started or start_thread(serve_waits, thread)
            return thread if thread.is_started else NULL
    return NULL


cdef int count_busy_wait_threads() noexcept:
    cdef int count = 0
    PyThread_acquire_lock(wait_threads_guard, WAIT_LOCK)
    for index in range(MOST_WAIT_THREADS):
        count += wait_threads[index].event != NULL
    PyThread_release_lock(wait_threads_guard)
    return count


@cython.no_gc
@cython.final
cdef class DriverWait:
    """One call of clWaitForEvents on such a thread. If this is dropped, the call goes on."""

    cdef WaitThread *thread
    # The driver's answer. It is positive until there is one.
    cdef cl_int code

    def __dealloc__(self):
        if self.thread != NULL and not has_forked:
            PyThread_acquire_lock(wait_threads_guard, WAIT_LOCK)
            if self.thread.code == &self.code:
                self.thread.code = NULL
            PyThread_release_lock(wait_threads_guard)

    cdef cl_int answer(self) noexcept nogil:
        PyThread_acquire_lock(wait_threads_guard, WAIT_LOCK)
        cdef cl_int code = self.code
        PyThread_release_lock(wait_threads_guard)
        return code


cdef DriverWait wait_in_driver(Event event, Signal *on_return):
    """Start a wait, and return it, or None if the system or the driver refuses."""
    cdef DriverWait started = DriverWait.__new__(DriverWait)
    cdef cl_event target = event.event
    cdef cl_queue queue = NULL if event.held_queue is None else event.held_queue.queue
    cdef WaitThread *thread = NULL
    if api.RetainEvent(target):
        return None
    if queue != NULL and api.RetainCommandQueue(queue):
        release_waited(target, NULL)
        return None
    PyThread_acquire_lock(wait_threads_guard, WAIT_LOCK)
    try:
        thread = free_wait_thread()
        if thread != NULL:
            started.thread, started.code = thread, 1
            thread.event, thread.queue = target, queue
            thread.code, thread.on_return = &started.code, on_return
    finally:
        PyThread_release_lock(wait_threads_guard)
        if thread == NULL:
            release_waited(target, queue)
    if thread == NULL:
        return None
    set_signal(thread.has_work)
    return started
