# Learns of a reset of the device, on a driver that reports one only to a wait.
#
# After a reset, the events of the commands that had reached the device stay as they were for ever.
# Such a command no longer depends on any user event. So if a wait for it fails, the cause is a
# reset, and every other command that had got as far is lost too.

# The driver's wait may spin, so it is kept for a queue that has stood still for this long.
cdef double RESET_SUSPECTED_SECONDS = 0.25


cdef look_for_reset(InFlight tracker):
    """Call again and again while anything waits for a command. It needs the lock."""
    cdef Queue queue
    cdef cl_int code
    for queue in tracker.queues if tracker.traits.hides_resets else ():
        code = 0 if queue.driver_wait is None else queue.driver_wait.answer()
        if code > 0:
            continue
        queue.driver_wait = None
        if code == FAILED_WAIT_LIST:
            lose_submitted(queue, tracker.traits.held_status)
        tracker.retire(queue)
        if queue.seconds_stalled() >= RESET_SUSPECTED_SECONDS:
            queue.driver_wait = wait_for_submitted(queue, &tracker.traits)


cdef DriverWait wait_for_submitted(Queue queue, Traits *traits):
    cdef Command command
    for command in foremost(queue):
        if 0 < command.status() < traits.held_status:
            return wait_in_driver(command.event, traits, worker_signal)
    return None


cdef lose_submitted(Queue queue, cl_int held_status):
    cdef Command command = queue.first
    while command is not None:
        command.is_lost |= 0 < command.status() < held_status
        command = command.next
