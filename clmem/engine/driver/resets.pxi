# Learns of a reset of the device, on a driver that reports one only to a wait.
#
# After a reset, the event of a command that had reached the device stays SUBMITTED for ever. So an
# event that stays there for a while is waited for, on another thread, and that wait's failure is
# the news. Such a command is past any user event, so the wait does not depend on the program.

# The driver's wait may spin, so it is kept for an event that has stood still for this long,
cdef double RESET_SUSPECTED_SECONDS = 0.25
# unless a reset was reported less than this long ago.
cdef double RECENT_RESET_SECONDS = 1.0

cdef double reset_reported_at = -RECENT_RESET_SECONDS


cdef inline bint is_on_device(cl_int status) noexcept:
    return status == SUBMITTED or status == RUNNING


cdef bint reports_reset(DriverWait driver_wait) noexcept:
    global reset_reported_at
    if driver_wait.answer() != FAILED_WAIT_LIST:
        return False
    reset_reported_at = perf_counter()
    return True


cdef cl_int status_despite_reset(Event event, cl_int status) except? -1:
    """Return the polled `status` of an event that is no tracked command's, or DEVICE_RESET.

    It takes several calls to find a reset out.
    """
    if not (event.hides_resets and is_on_device(status)):
        return status
    if event.driver_wait is not None:
        return DEVICE_RESET if reports_reset(event.driver_wait) else status
    cdef double now = perf_counter()
    event.on_device_since = event.on_device_since or now
    # One at a time, or each event behind a long kernel would take a thread.
    if not count_busy_wait_threads() and (
        now - event.on_device_since > RESET_SUSPECTED_SECONDS
        or now - reset_reported_at < RECENT_RESET_SECONDS
    ):
        event.driver_wait = wait_in_driver(event, worker_signal)
    return status
