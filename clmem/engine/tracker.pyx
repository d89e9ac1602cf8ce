"""Puts commands behind those that they depend on, and retires them when they end.

On PoCL a command fails as soon as an event in its wait list does, and its in-order queue then
forgets the commands ahead of it, which may still be running. Where a failure may break the order
in this way, each command also waits for the newest one on its queue that has not failed.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.time cimport monotonic

from .gates cimport has_unfinished_gate, has_user_event, is_implied, keep_while_gated
from .opencl cimport (
    api,
    check,
    describe_status,
    enqueue_marker,
    set_callback,
    status_of,
    synchronize,
)
from .queues cimport new_command
from .system cimport wake_worker, worker_signal, yield_processor

from ..errors import DeviceError

# One look at an out-of-order queue passes over at most this many unfinished commands.
cdef Py_ssize_t LOOKAHEAD = 16
# A device that keeps up with the host has finished all but this many of its commands.
cdef Py_ssize_t LAG = 8
# An idle queue answers a marker within this time, even on a busy machine.
cdef double IDLE_MARKER_SECONDS = 0.005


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
cdef class Tracker:
    """Every method needs the pool's lock. A command takes `prepare`, the driver, then `commit`."""

    def __init__(self, Inventory inventory, bint failure_breaks_order):
        self.inventory, self.queues, self.trash = inventory, [], []
        self.gated, self.user_gated, self.failure_breaks_order = set(), set(), failure_breaks_order

    def __dealloc__(self):
        PyMem_Free(self.wait_events)

    cdef Queue add_queue(self, Queue queue):
        self.queues.append(queue)
        return queue

    cdef remove_queue(self, Queue queue):
        self.queues.remove(queue)

    cdef release_queues(self, double grace):
        """This may block, so not under the lock."""
        while self.queues:
            (<Queue>self.queues.pop()).release(grace)

    cdef WaitList prepare(self, Command command, Command previous) except *:
        """Return the wait list of a command that has its blocks. It lasts until the next one.

        `previous` is None, or a command on the same queue that it must not overtake.
        """
        cdef Queue queue = command.queue
        cdef list after = None if previous is None or queue.in_order else [previous]
        cdef Py_ssize_t index
        if queue.count > queue.retire_above:
            self.retire_batch(queue)
        for index in range(len(command.blocks)):
            after = (<DeviceBlock>command.blocks[index]).add_dependencies(
                after, queue, index < command.write_count
            )
        cdef WaitList waits = self.wait_list(command, after)
        for block in command.blocks:
            if (<DeviceBlock>block).present_failure() is not None:
                raise failure_error((<DeviceBlock>block).failure)
        return waits

    cdef WaitList wait_list(self, Command command, list after) except *:
        cdef Queue queue = command.queue
        cdef Command earlier, ahead = None
        cdef WaitList waits = WaitList(0, NULL)
        cdef Py_ssize_t room = 0
        cdef bint restates_order = queue.in_order and self.failure_breaks_order
        if after is not None or command.gates is not None:
            if restates_order and self.may_fail_early(command, after):
                self.mark_unseen(queue, has_user_event(command.gates))
            self.check_waits(command, after)
            room = len(command.after or ()) + len(command.gates or ())
        if restates_order:
            ahead = queue.newest_unfailed()
        if not room and ahead is None:
            return waits
        self.reserve(room + 1)
        waits.events = self.wait_events
        if ahead is not None:
            waits.events[0], waits.count = ahead.event, 1
        for gate in command.gates or ():
            if not is_implied(<Event>gate, command.after):
                waits.events[waits.count] = (<Event>gate).event
                waits.count += 1
        for earlier in command.after or ():
            # A wait on an event that its own queue has not been told to start may never end.
            if earlier.queue is not queue:
                earlier.queue.flush()
            waits.events[waits.count] = earlier.event
            waits.count += 1
        return waits

    cdef check_waits(self, Command command, list after):
        """Give the command those of `after` that are unfinished. Raise if any wait has failed.

        PoCL hangs on a wait list that holds a failed event.
        """
        cdef Command earlier
        cdef cl_int status
        for earlier in after or ():
            if not self.retire_through(earlier):
                status = earlier.failed_status()
                if status:
                    raise failure_error(describe_status(status))
        # Again, since a wait for memory may have come after the caller's own check.
        for gate in command.gates or ():
            status = status_of((<Event>gate).event)
            if status < 0:
                raise failure_error(describe_status(status))
        command.after = [earlier for earlier in after or () if earlier.event != NULL] or None

    cdef reserve(self, Py_ssize_t room):
        if room > self.wait_room:
            grown = <cl_event *>PyMem_Realloc(self.wait_events, 2 * room * sizeof(cl_event))
            if grown == NULL:
                raise MemoryError
            self.wait_events, self.wait_room = grown, 2 * room

    cdef commit(self, Command command):
        """Note a command that the driver has taken."""
        cdef Py_ssize_t index
        command.queue.append(command)
        for index in range(command.write_count, len(command.blocks)):
            (<DeviceBlock>command.blocks[index]).note_read(command)
        for index in range(command.write_count):
            (<DeviceBlock>command.blocks[index]).note_write(command)
        if command.gates is not None:
            self.gated.add(command)
            if has_user_event(command.gates):
                self.user_gated.add(command)
        wake_worker()

    cdef Command mark(self, Queue queue):
        """Enqueue a marker behind all that is on the queue, seen or not."""
        cdef Command marker = new_command(queue, None)
        cdef WaitList waits = self.wait_list(marker, None)
        enqueue_marker(queue.queue, waits.count, waits.events, &marker.event)
        self.commit(marker)
        return marker

    cdef bint may_fail_early(self, Command command, list after) except -1:
        """Return whether a caller's event could fail it while earlier ones on its queue run."""
        cdef Event gate
        for gate in command.gates or ():
            if gate.is_user_event or (gate.queue != NULL and gate.queue != command.queue.queue):
                return True
        return after is not None and bool(self.gated)

    cdef mark_unseen(self, Queue queue, bint is_for_user_event):
        """Enqueue a marker to stand for other code's commands, should the next command fail."""
        cdef bint waits = is_for_user_event and queue.newest_unfailed() is None
        cdef Command marker = self.mark(queue)
        cdef double deadline = monotonic() + IDLE_MARKER_SECONDS
        queue.flush()
        # PoCL crashes if a command fails just as the one ahead of it ends. On an idle queue the
        # marker would end just as this call returns, which is when a caller may fail its event.
        while waits and status_of(marker.event) > 0 and monotonic() < deadline:
            yield_processor()

    cdef Command fence(self, Queue queue, list blocks):
        """Count all that is on the queue so far as a use of `blocks`, which writers wait for."""
        cdef Command marker = self.mark(queue) if queue.last_marker is None else queue.last_marker
        if marker.event != NULL:
            for block in blocks:
                marker.add_block(block, False)
                (<DeviceBlock>block).note_read(marker)
        return marker

    cdef add_reader(self, Queue queue, DeviceBlock block, Event event, list gates):
        """Count another pool's command as a read of `block`, which writers wait for."""
        cdef Command reader = new_command(queue, gates or None)
        check(api.RetainEvent(event.event), "clRetainEvent")
        reader.event = event.event
        reader.add_block(block, False)
        self.commit(reader)

    cdef order_behind(self, Queue queue, list blocks):
        """Make all later commands on the queue, seen or not, wait for the blocks' uses."""
        cdef Command barrier = new_command(queue, None)
        cdef list after = None
        for block in blocks:
            after = (<DeviceBlock>block).add_dependencies(after, queue, True)
        cdef WaitList waits = self.wait_list(barrier, after)
        if barrier.after is not None:
            check(
                api.EnqueueBarrierWithWaitList(
                    queue.queue, waits.count, waits.events, &barrier.event
                ),
                "clEnqueueBarrierWithWaitList",
            )
            self.commit(barrier)

    cdef flush(self):
        for queue in self.queues:
            (<Queue>queue).flush()

    cdef arm_callbacks(self):
        """Have the driver wake the worker when any queue gets further."""
        cdef Command command
        for queue in self.queues:
            for command in foremost(queue):
                if not command.has_callback:
                    command.has_callback = set_callback(command.event, worker_signal) == 0

    cdef retire_all(self):
        for queue in self.queues:
            if (<Queue>queue).count:
                self.retire(<Queue>queue)

    cdef retire_batch(self, Queue queue):
        """Retire most of a long queue, without asking about the commands that are still running."""
        cdef Command command = queue.last
        for _ in range(LAG):
            command = <Command>command.previous
        if queue.in_order and self.retire_up_to(command):
            queue.plan_next_retirement()
        else:
            self.retire(queue)

    cdef retire(self, Queue queue):
        """Retire the commands on one queue that have ended."""
        cdef Command command
        cdef Py_ssize_t turns = queue.count, stride = 1
        cdef Py_ssize_t misses = queue.count if queue.count > queue.retire_above else LOOKAHEAD
        if queue.in_order:
            # In strides that grow for as long as they land on finished commands.
            while queue.count:
                command = queue.first
                for _ in range(min(stride, queue.count) - 1):
                    command = command.next
                if self.retire_up_to(command):
                    stride *= 8
                elif command is queue.first:
                    break
                else:
                    stride = 1
        else:
            while turns and misses and queue.count:
                command, turns = queue.first, turns - 1
                if not self.retire_through(command):
                    queue.remove(command)
                    queue.append(command)
                    misses -= 1
            if turns and queue.count:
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
        status = status_of(command.event)
        if status:
            return status < 0 and self.retire_through(command)
        self.reserve(queue.count)
        while member is not command.next and self.is_independent(member):
            self.wait_events[count] = member.event
            count, member = count + 1, member.next
        if member is command.next and not synchronize(count, self.wait_events):
            for _ in range(count):
                self.let_go(queue.first, None)
        return command.event == NULL or self.retire_through(command)

    cdef bint is_independent(self, Command command) except -1:
        """Return whether the command's own event tells all about whether it has failed."""
        if self.has_failed:
            for block in command.blocks:
                if (<DeviceBlock>block).failure is not None:
                    return False
        return command.gates is None and command.after is None

    cdef bint retire_through(self, Command command) except -1:
        """Retire `command` if it has ended, after what it waited for. Return whether it is."""
        cdef list stack = [command]
        cdef Command top
        cdef cl_int status
        cdef Py_ssize_t depth
        while stack:
            top, depth = stack[-1], len(stack)
            if top.event == NULL:
                stack.pop()
                continue
            status = status_of(top.event)
            if status > 0:
                # Even below a failed command: that is final, but earlier ones may still run.
                return False
            for earlier in top.after or ():
                if (<Command>earlier).event != NULL:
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
            keep_while_gated(command)
            self.has_failed, self.unreported_failure = True, failure
            for index in range(len(blocks)):
                (<DeviceBlock>blocks[index]).note_failure(failure, index < command.write_count)
        self.let_go(command, failure)

    cdef let_go(self, Command command, str failure):
        cdef list blocks = command.blocks
        cdef DeviceBlock block
        if command.gates is not None:
            self.gated.discard(command)
            self.user_gated.discard(command)
        command.retire(failure, self.trash)
        self.retired += 1
        if self.has_failed and not command.queue.count:
            self.has_failed = self.is_busy()
        for block in blocks:
            if block.free_list is not None:
                self.inventory.place(block)

    cdef str take_failure(self):
        failure, self.unreported_failure = self.unreported_failure, None
        return failure

    cdef bint is_busy(self) noexcept:
        for queue in self.queues:
            if (<Queue>queue).count:
                return True
        return False

    cdef list unfinished(self):
        """Return commands whose retirement implies that of all the commands in flight."""
        cdef list commands = []
        cdef Queue queue
        cdef Command command
        for queue in self.queues:
            command = queue.last if queue.in_order else queue.first
            while command is not None:
                commands.append(command)
                command = command.next
        return commands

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
        if not self.failure_breaks_order:
            return False
        for queue in self.queues:
            if queue.count and queue.in_order and status_of(queue.last.event) < 0:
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

    cdef bint is_running(self, int held_status) except -1:
        """Return whether any queue's next command has got past the status of one held back."""
        cdef Command command
        for queue in self.queues:
            for command in foremost(queue):
                if 0 < status_of(command.event) < held_status:
                    return True
        return False
