# Gates: the events that a caller has a command wait for.

# The events of failed commands, each with its gates, which may outlive any pool.
# The GIL guards this.
cdef list failed_events = []


cdef bint has_unfinished_gate(list gates) except -1:
    for gate in gates or ():
        if status_of((<Event>gate).event) > 0:
            return True
    return False


cdef bint has_user_event(list gates) except -1:
    for gate in gates or ():
        if (<Event>gate).is_user_event:
            return True
    return False


cdef bint is_implied(Event gate, list after) except -1:
    """Return whether a command that waits for those in `after` need not name the gate as well.

    Intel's CPU runtime crashes if two events in one wait list fail.
    """
    for earlier in after or ():
        for other in (<Command>earlier).gates or ():
            if (<Event>other).event == gate.event:
                return True
    return gate.is_implied


cdef keep_while_gated(Command failed, Traits *traits):
    """PoCL 3.1 aborts if a failed command's event is freed before all of its gates have ended."""
    if has_unfinished_gate(failed.gates):
        failed_events.append((retain_event(failed.event, traits), failed.gates))


cdef release_failed_events():
    for entry in failed_events[:] if failed_events else ():
        if not has_unfinished_gate(entry[1]) and entry in failed_events:
            failed_events.remove(entry)


cdef Event implied(Event gate):
    """Return a gate that a command watches for a failure, but does not name in its wait list."""
    cdef Event twin = adopt_event(Event.__new__(Event), gate.event)
    twin.held_queue = gate.held_queue
    twin.queue, twin.is_user_event, twin.is_implied = gate.queue, gate.is_user_event, True
    return twin
