# Commands on pyopencl's arrays and buffers. Only their queues and lists of events order those.

# An array's event is looked for among this many of its queue's newest commands.
cdef int RECENT_COMMANDS = 32


cpdef object hold_foreign(PoolState state, memory, str subject, list keep):
    """Add what must live until a command on `memory` ends to `keep`.

    Return its lease if it is lent, which must live until the command is enqueued.
    """
    cdef Lease lent = unreleased_lease_in(memory, subject)
    # The pool's own is fenced on its return. Holding it longer would let a loop pile blocks up.
    if lent is None or lent.state is not state:
        keep.append(memory)
    return lent


def order_foreign(PoolState state not None, Lease lent, queue):
    """Call with what `hold_foreign` has returned, before the command."""
    if lent is not None:
        note_use(lent.loan, state.queue_for(queue).queue)


def array_gates(PoolState state not None, array, queue, str subject):
    """Return the wait list that puts a command on `queue` behind those on an array."""
    return gates_behind(state, array, state.queue_for(queue), queue, subject)


cdef list gates_behind(PoolState state, array, Queue target, target_wrapper, str subject):
    cdef list gates = []
    cdef Event gate, marker
    cdef Command earlier
    for wrapper in array.events:
        earlier = recent_command(state.tracker, target, address_of(wrapper))
        if earlier is not None:
            gates += unfinished_gates(earlier, subject)
            continue
        gate = gate_of(state, address_of(wrapper), subject)
        # On Intel, only a wait shows that a completed event was behind a failed one.
        if gate.queue != NULL or gate.is_user_event:
            gates.append(gate)
        elif not state.traits.events_need_queue and synchronize(1, &gate.event):
            raise failed_gate_error(subject, FAILED_WAIT_LIST)
    # Not every command on an array is among its events.
    own = array.queue
    if own is not None and not (
        target.in_order and (own is target_wrapper or address_of(own) == target.queue)
    ):
        marker = new_marker(address_of(own), &state.traits)
        gates.append(gate_of(state, marker.event, subject))
    return gates


cdef Command recent_command(Tracker tracker, Queue queue, cl_event event):
    """Return the command with this event, if the queue's order is all that a later one needs.

    That spares a loop on an array the question whether its last launch has failed, which costs
    as much as half a launch.
    """
    cdef Command command = queue.last if queue.in_order else None
    if tracker.user_gated or tracker.has_failed:
        return None
    for _ in range(RECENT_COMMANDS):
        if command is None or (command.event == event and command.owns_event):
            break
        command = command.earlier()
    is_found = command is not None and command.event == event and command.after is None
    return command if is_found else None


cdef list unfinished_gates(Command earlier, str subject):
    """Return the gates of an earlier command whose failure a later one must still watch for."""
    cdef list gates = []
    cdef Event gate
    for gate in earlier.gates or ():
        status = status_of(gate.event)
        if status < 0:
            raise failed_gate_error(subject, status)
        if status:
            gates.append(implied(gate))
    return gates


cpdef note_array_event(array, list awaited, event, list keep):
    """Give an array the event of a command that holds `keep`, in place of those that it `awaited`.

    Another thread may have added more since.
    """
    cdef list events = array.events
    cdef Py_ssize_t index
    for earlier in awaited:
        # Dropping pyopencl's event of an unfinished host transfer would wait for it.
        if type(earlier) is not PyopenclEvent and type(earlier) is not HoldingEvent:
            keep.append(earlier)
        for index in range(len(events)):
            if events[index] is earlier:
                del events[index]
                break
    events.append(event)
