# Ends the commands that a reset of the device has lost. `driver/resets.pxi` explains the problem.
#
# Only a queue's oldest command is waited for. By the source of Intel's GPU driver, nothing but a
# reset fails a command that has reached the device. So if that wait fails, the others that were on
# the device when it began are taken to be lost too.

cdef look_for_reset(InFlight tracker):
    """Call again and again while anything waits for a command. It needs the lock."""
    cdef Queue queue
    cdef Command command
    for queue in tracker.queues if tracker.traits.hides_resets else ():
        if queue.driver_wait is not None:
            if queue.driver_wait.answer() > 0:
                continue
            for command in queue.suspects if reports_reset(queue.driver_wait) else ():
                command.is_lost |= not command.is_retired and is_on_device(command.status())
            queue.driver_wait = queue.suspects = None
        tracker.retire(queue)
        if queue.seconds_stalled() >= RESET_SUSPECTED_SECONDS:
            wait_for_oldest(queue, &tracker.traits)


cdef wait_for_oldest(Queue queue, Traits *traits):
    cdef list suspects = []
    cdef Command command = queue.first
    # Behind a user event, a long queue would otherwise be walked at every look.
    if not any([is_on_device((<Command>each).status()) for each in foremost(queue)]):
        return
    while command is not None:
        if command.event != NULL and is_on_device(command.status()):
            suspects.append(command)
        command = command.next
    if suspects:
        oldest = retain_event((<Command>suspects[0]).event, traits)
        queue.driver_wait, queue.suspects = wait_in_driver(oldest, worker_signal), suspects
