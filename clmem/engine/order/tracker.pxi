# Puts each command behind those that it depends on.
#
# 1. `prepare` collects the uses of the command's blocks that its queue's order does not cover.
# 2. It decides whether the command gets an event. On NVIDIA that is a third of a launch's cost.
# 3. The caller makes the driver call.
# 4. `commit` makes the command the newest use of its blocks.
#
# On an in-order queue, an event also shows the end of the commands before it that have none. If no
# such event is there when one of them must be waited for, `cover` adds a marker. A command with a
# wait list may never end, or may fail while earlier ones still run. So the earlier ones are
# covered first, and while a caller's event is waited for or a user event exists, each command
# gets its own.
#
# On PoCL a command fails as soon as an event in its wait list does, and its in-order queue then
# forgets the commands ahead of it, which may still be running. Where a failure may break the order
# in this way, each command has an event, and waits for the newest one that has not failed.

# An idle queue usually answers a marker within this time,
cdef double MARKER_SECONDS = 200e-6
# and within this even on a busy machine.
cdef double SLOWEST_MARKER_SECONDS = 0.005

# The last three arguments of a call that enqueues.
cdef struct WaitList:
    cl_uint count
    # NULL if there are none.
    cl_event *events
    # Where the command's own event goes, or NULL if it is to have none.
    cl_event *event


@cython.final
@cython.no_gc
cdef class Tracker(InFlight):
    """Every method needs the pool's lock."""

    cdef bint gives_all_events

    def __init__(self, Lock lock, Traits traits, BlockKeeper keeper, bint is_checked):
        self.lock, self.traits, self.keeper = lock, traits, keeper
        self.queues, self.gated, self.user_gated = [], set(), set()
        # A simulator runs the commands when a marker is flushed, however long they take.
        self.gives_all_events = is_checked or traits.failure_breaks_order or traits.is_simulator

    cdef Queue add_queue(self, Queue queue):
        queue.grace = self.traits.queue_grace
        self.queues.append(queue)
        return queue

    cdef remove_queue(self, Queue queue):
        self.queues.remove(queue)
        self.lock.call_later(queue.release)

    cdef release_queues(self):
        """This may block, so not under the lock."""
        while self.queues:
            (<Queue>self.queues.pop()).release()

    cdef WaitList prepare(self, Command command, Command previous, bint needs_event) except *:
        """Return the wait list of a command that has its blocks. It lasts until the next one.

        `previous` is None, or a command on the same queue that it must not overtake.
        """
        cdef Queue queue = command.queue
        cdef list after = None if previous is None or queue.in_order else [previous]
        cdef Py_ssize_t index
        if queue.in_flight() > queue.retire_above:
            self.retire_batch(queue)
        for index in range(len(command.blocks)):
            after = (<DeviceBlock>command.blocks[index]).add_dependencies(
                after, queue, index < command.write_count
            )
        cdef WaitList waits = self.wait_list(command, after)
        for block in command.blocks:
            if (<DeviceBlock>block).present_failure() is not None:
                raise failure_error((<DeviceBlock>block).failure)
        if not (needs_event or waits.count or command.gates or self.next_needs_event(queue)):
            waits.event = NULL
        return waits

    cdef bint next_needs_event(self, Queue queue) except -1:
        return (
            self.gives_all_events or queue.next_needs_event() or self.has_failed
            or bool(self.gated) or may_have_user_events()
        )

    cdef WaitList wait_list(self, Command command, list after) except *:
        cdef Queue queue = command.queue
        cdef Command earlier, ahead = None
        cdef WaitList waits = WaitList(0, NULL, &command.event)
        cdef Py_ssize_t room = 0
        cdef bint restates_order = queue.in_order and self.traits.failure_breaks_order
        if after is not None or command.gates is not None:
            if restates_order and self.may_fail_early(command, after):
                self.mark_unseen(queue, has_user_event(command.gates) or bool(self.user_gated))
            self.check_waits(command, after)
            room = len(command.after or ()) + len(command.gates or ())
            if room:
                self.cover(queue)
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
        if not waits.count:  # All its gates are only watched.
            waits.events = NULL
        return waits

    cdef check_waits(self, Command command, list after):
        """Give the command those of `after` that are unfinished. Raise if any wait has failed.

        PoCL hangs on a wait list that holds a failed event.
        """
        cdef Command earlier
        cdef cl_int status
        for earlier in after or ():
            if not self.retire_for_other_queue(earlier):
                status = earlier.failed_status()
                if status:
                    raise failure_error(describe_status(status))
        # Again, since a wait for memory may have come after the caller's own check.
        for gate in command.gates or ():
            status = status_of((<Event>gate).event)
            if status < 0:
                raise failure_error(describe_status(status))
        command.after = [earlier for earlier in after or () if not earlier.is_retired] or None

    cdef bint retire_for_other_queue(self, Command command) except -1:
        """Return whether a command is retired. If not, it now has an event to be waited for."""
        if not command.is_retired:
            self.cover_command(command)
            command.queue.give_events_for_a_while()
        return self.retire_through(command)

    cdef commit(self, Command command):
        """Note a command that the driver has taken."""
        cdef Py_ssize_t index
        command.queue.add(command)
        for index in range(command.write_count, len(command.blocks)):
            (<DeviceBlock>command.blocks[index]).note_read(command)
        for index in range(command.write_count):
            (<DeviceBlock>command.blocks[index]).note_write(command)
        if command.gates is not None:
            self.gated.add(command)
            if has_user_event(command.gates):
                self.user_gated.add(command)
        wake_worker()

    cdef cover(self, Queue queue):
        """See to it that events show the end of all the commands on the queue."""
        if queue.lacks_event():
            self.mark(queue)

    cdef cover_command(self, Command command):
        if command.event == NULL and not command.is_retired:
            self.mark(command.queue)

    cdef cover_all(self):
        for queue in self.queues:
            self.cover(<Queue>queue)

    cdef look(self, double seconds):
        """Retire all that has ended, with or without an event.

        Where that takes a marker, and the queue may be idle, wait up to `seconds` for it.
        """
        cdef Queue queue
        cdef bint may_be_idle
        self.retire_all()
        for queue in self.queues:
            if queue.lacks_event():
                queue.give_events_for_a_while()
                may_be_idle = queue.first.event == NULL
                marker = self.mark(queue)
                queue.flush()
                self.await_marker(marker, seconds if may_be_idle else 0)

    cdef await_marker(self, Command marker, double seconds):
        cdef double deadline = perf_counter() + seconds
        while not self.retire_up_to(marker) and perf_counter() < deadline:
            yield_processor()

    cdef Command mark(self, Queue queue):
        """Enqueue a marker behind all that is on the queue, seen or not."""
        cdef Command marker = new_command(queue, None)
        cdef WaitList waits = self.wait_list(marker, None)
        enqueue_marker(queue.queue, waits.count, waits.events, waits.event)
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
        queue.flush()
        # PoCL crashes if a command fails just as the one ahead of it ends. On an idle queue the
        # marker would end just as this call returns, which is when a caller may fail its event.
        if waits:
            self.await_marker(marker, SLOWEST_MARKER_SECONDS)

    cdef Command fence(self, Queue queue, list blocks):
        """Count all that is on the queue so far as a use of `blocks`, which writers wait for."""
        cdef Command marker = self.mark(queue) if queue.last_marker is None else queue.last_marker
        if not marker.is_retired:
            for block in blocks:
                marker.add_block(block, False)
                (<DeviceBlock>block).note_read(marker)
        return marker

    cdef add_reader(self, Queue queue, DeviceBlock block, Event event, list gates):
        """Count another pool's command as a read of `block`, which writers wait for."""
        cdef Command reader = new_command(queue, gates or None)
        check(api.RetainEvent(event.event), "clRetainEvent")
        reader.event, reader.keep = event.event, event.held_queue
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
                api.EnqueueBarrierWithWaitList(queue.queue, waits.count, waits.events, waits.event),
                "clEnqueueBarrierWithWaitList",
            )
            self.commit(barrier)
