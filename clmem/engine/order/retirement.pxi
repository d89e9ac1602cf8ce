# Learns which commands have ended, and passes a failure on to all that depends on it.

# One look at an out-of-order queue passes over at most this many unfinished commands.
cdef Py_ssize_t LOOKAHEAD = 16
# A device that keeps up with the host has finished all but this many of its commands.
cdef Py_ssize_t LAG = 8


cdef object failure_error(str failure):
    return DeviceError(
        f"A command failed with {failure}, so what it and the commands after it wrote is lost. "
        "Release those buffers and allocate new ones."
    )


cdef list foremost(Queue queue):
    """Return the commands of which one is likely to end next."""
    cdef list commands = []
    cdef Command command = queue.first
    while command is not None and len(commands) < (1 if queue.in_order else LOOKAHEAD):
        commands.append(command)
        command = command.next
    return commands


@cython.no_gc
cdef class InFlight:
    """A pool's commands in flight. Every method needs the lock, and none enqueues anything."""

    cdef Lock lock
    cdef Traits traits
    cdef BlockKeeper keeper
    # Every queue that may have commands in flight.
    cdef list queues
    # The sum of their counts, and of those of the queues that are gone.
    cdef int64_t completed
    # Commands in flight that wait for a caller's events, which may fail at any time.
    cdef set gated
    # Those of them that wait for a user event, which is how a failure usually starts.
    cdef set user_gated
    cdef str unreported_failure
    # Whether a command in flight may depend on one that has failed.
    cdef bint has_failed
    # Room for the one list of events that is being passed to the driver.
    cdef cl_event *wait_events
    cdef Py_ssize_t wait_room

    def __dealloc__(self):
        PyMem_Free(self.wait_events)

    cdef reserve(self, Py_ssize_t room):
        if room > self.wait_room:
            grown = <cl_event *>PyMem_Realloc(self.wait_events, 2 * room * sizeof(cl_event))
            if grown == NULL:
                raise MemoryError
            self.wait_events, self.wait_room = grown, 2 * room

    cdef flush(self):
        for queue in self.queues:
            (<Queue>queue).flush()

    cdef arm_callbacks(self):
        """Have the driver wake the worker when any queue gets further."""
        cdef Command command
        for queue in self.queues:
            for command in foremost(queue):
                if command.event != NULL and not command.has_callback:
                    command.has_callback = set_callback(command.event, worker_signal) == 0

    cdef retire_all(self):
        """Retire what events show to have ended. `Tracker.look` also learns about the rest."""
        for queue in self.queues:
            if (<Queue>queue).in_flight():
                self.retire(<Queue>queue)

    cdef retire_batch(self, Queue queue):
        """Retire most of a long queue, without asking about the commands that are still running."""
        cdef Command command = queue.last
        cdef Py_ssize_t skipped = 0
        while command is not None and (skipped < LAG or not command.owns_event):
            command, skipped = command.earlier(), skipped + 1
        if queue.in_order and (command is None or self.retire_up_to(command)):
            queue.plan_next_retirement()
        else:
            self.retire(queue)

    cdef retire(self, Queue queue):
        """Retire the commands on one queue that have ended."""
        cdef Command command
        cdef Py_ssize_t turns = queue.in_flight(), stride = 1
        cdef Py_ssize_t misses = turns if turns > queue.retire_above else LOOKAHEAD
        if queue.in_order:
            # In strides that grow for as long as they land on finished commands.
            while queue.in_flight():
                command = queue.first
                for _ in range(min(stride, queue.in_flight()) - 1):
                    command = command.next
                if self.retire_up_to(command):
                    stride *= 8
                elif command is queue.first:
                    break
                else:
                    stride = 1
        else:
            while turns and misses and queue.in_flight():
                command, turns = queue.first, turns - 1
                if not self.retire_through(command):
                    queue.unlink(command)
                    queue.link(command)
                    misses -= 1
            if turns and queue.in_flight():
                return
        queue.plan_next_retirement()

    cdef bint retire_up_to(self, Command command) except -1:
        """Like `retire_through`, but quicker for a command that is far down an in-order queue.

        One wait for a run of finished commands tells whether any has failed, and costs less than
        asking each.
        """
        cdef Queue queue = command.queue
        cdef Command member = queue.first
        cdef Py_ssize_t count = 0
        if command.event == NULL or not queue.in_order:
            return self.retire_through(command)
        while not command.owns_event:
            command = command.next
        status = command.status()
        if status:
            return status < 0 and self.retire_through(command)
        self.reserve(queue.in_flight())
        while member is not command.next and self.is_independent(member):
            self.wait_events[count] = member.event
            count, member = count + member.owns_event, member.next
        if member is command.next and not synchronize(count, self.wait_events):
            while not command.is_retired:
                self.let_go(queue.first, None)
        return command.is_retired or self.retire_through(command)

    cdef bint retire_through(self, Command command) except -1:
        """Retire `command` if it has ended, after what it waited for. Return whether it is."""
        cdef list stack = [command]
        cdef Command top
        cdef cl_int status
        cdef Py_ssize_t depth
        while stack:
            top, depth = stack[-1], len(stack)
            if top.is_retired:
                stack.pop()
                continue
            status = top.status()
            if status > 0:
                # Even below a failed command: that is final, but earlier ones may still run.
                return False
            for earlier in top.after or ():
                if not (<Command>earlier).is_retired:
                    stack.append(earlier)
            if top.queue.in_order and top.queue.first is not top:
                stack.append(top.queue.first)
            if len(stack) == depth:
                self.end(top, status)
        return True

    cdef end(self, Command command, cl_int status):
        """Retire a command that has ended, and whose predecessors are all retired."""
        cdef list blocks = command.blocks
        cdef DeviceBlock block
        cdef str failure = None
        cdef Py_ssize_t index
        if command.gates is not None:
            status = command.failed_status()
        status = status or synchronize(1, &command.event)
        if status:
            failure = describe_status(status)
        elif self.has_failed:
            for earlier in command.after or ():
                failure = failure or (<Command>earlier).failure
            for block in blocks:
                failure = failure or block.failure
        if failure is not None:
            keep_while_gated(command, &self.traits)
            self.has_failed = True
            if not command.is_fence:
                self.unreported_failure = failure
            for index in range(len(blocks)):
                (<DeviceBlock>blocks[index]).note_failure(failure, index < command.write_count)
        self.let_go(command, failure)

    cdef bint is_independent(self, Command command) except -1:
        """Return whether the command's own event tells all about whether it has failed."""
        if self.has_failed:
            for block in command.blocks:
                if (<DeviceBlock>block).failure is not None:
                    return False
        return command.gates is None and command.after is None

    cdef let_go(self, Command command, str failure):
        cdef list blocks = command.blocks
        cdef DeviceBlock block
        if command.gates is not None:
            self.gated.discard(command)
            self.user_gated.discard(command)
        command.retire(failure, self.lock)
        self.completed += 1
        if self.has_failed and not command.queue.in_flight():
            self.has_failed = self.is_busy()
        for block in blocks:
            if block.free_list is not None:
                self.keeper.file(block)

    cdef bint is_failing(self, DeviceBlock block) except -1:
        """Return whether a use is behind a failed event. NVIDIA passes failures on only later."""
        cdef Command use, command
        for use in block.add_dependencies(None, None, True) or ():
            for command in (use, use.queue.first if use.queue.in_order else use):
                if command.gates is not None and command.failed_status():
                    return True
        return False

    cdef bint is_stuck_after_failure(self, Queue queue) except -1:
        """Return whether there is a failure to report, and the queue waits for a user event."""
        cdef Command command
        cdef bint is_stuck = False
        cdef cl_int status = 0
        if not self.user_gated:
            return False
        self.retire(queue)
        if queue.in_order and queue.first not in self.user_gated:
            return False
        for command in self.user_gated:
            is_stuck |= command.queue is queue and has_unfinished_gate(command.gates)
            status = status or command.failed_status()
        if is_stuck and status and self.unreported_failure is None:
            self.unreported_failure = describe_status(status)
        return is_stuck and self.unreported_failure is not None

    cdef bint is_order_at_risk(self) except -1:
        """Return whether other code's next command might overtake those on its in-order queue."""
        cdef Queue queue
        if not self.traits.failure_breaks_order:
            return False
        for queue in self.queues:
            if queue.in_flight() and queue.in_order and queue.last.status() < 0:
                return True
        return bool(self.user_gated)

    cdef set gated_queues(self):
        """Return the queues with a command that waits for a caller's unfinished event."""
        cdef set queues = set()
        cdef Command command
        for command in self.gated:
            if command.queue not in queues and has_unfinished_gate(command.gates):
                queues.add(command.queue)
        return queues

    cdef list unfinished(self, bint with_fences):
        """Return commands whose retirement implies that of all in flight, or all but fences."""
        cdef list commands = []
        cdef Queue queue
        cdef Command command
        for queue in self.queues:
            command = None if queue.follows_fences and not with_fences else queue.last
            while command is not None:
                if with_fences or not command.is_fence:
                    commands.append(command)
                    if queue.in_order:
                        break
                command = command.earlier()
        return commands

    cdef bint is_busy(self) noexcept:
        for queue in self.queues:
            if (<Queue>queue).in_flight():
                return True
        return False

    cdef str take_failure(self):
        failure, self.unreported_failure = self.unreported_failure, None
        return failure

    cdef bint is_running(self) except -1:
        """Return whether any queue's next command may have got past the status of one held back."""
        cdef Command command
        for queue in self.queues:
            for command in foremost(queue):
                if not command.owns_event or 0 < command.status() < self.traits.held_status:
                    return True
        return False

    cdef set stalled_queues(self, double seconds):
        """Return the busy queues that have been seen to wait for one command for this long."""
        cdef Queue queue
        return {
            queue for queue in self.queues
            if queue.in_flight() and queue.seconds_stalled() >= seconds
        }

    cdef bint has_stalled(self, double seconds) except -1:
        """Return whether every busy queue has."""
        cdef set stalled = self.stalled_queues(seconds)
        return all([queue in stalled or not (<Queue>queue).in_flight() for queue in self.queues])
