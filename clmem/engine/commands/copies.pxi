# Copies any memory of a context to a handle: directly, by a temporary, or from another pool.

cdef str COPY_SOURCE = "copy_from(): the source"
# Without a bound, wait lists would grow with each copy of a chain. User events are beyond it.
cdef Py_ssize_t MOST_INHERITED = 8


cdef object copy_in_pool(
    Handle target, Handle source, queue_wrapper, list gates, keep, bint returns_event
):
    """Copy between handles of one shape and dtype."""
    cdef Queue queue = queue_of(target, queue_wrapper)
    if not target.layout.nbytes:
        return enqueue_nothing(target.state, queue, gates).event
    cdef Handle between = temporary_between(target, source, queue)
    cdef Operation copy = plan_copy(target, between, source, queue, gates, keep)
    copy.returns_event = returns_event
    copy.submit()
    return copy.event


cdef Handle temporary_between(Handle target, Handle source, Queue queue):
    return None if can_copy(target, source) else temporary_for(target, queue)


cdef Operation plan_copy(
    Handle target, Handle between, Handle source, Queue queue, list gates, keep
):
    if between is not None:
        return new_sequence(
            [new_copy(between, source, queue, gates, keep, COPY_SOURCE)],
            [new_copy(target, between, queue, gates, None, "")],
        )
    return new_copy(target, source, queue, gates, keep, COPY_SOURCE)


cdef list sources_of(Command last):
    """Return the commands in flight whose failure would lose what `last` writes, and that."""
    cdef list left = [last]
    cdef dict found = {}
    cdef set blocks
    cdef Command command
    while left:
        command, blocks = left.pop(), None
        if command.is_retired or command in found:
            continue
        # An in-order queue needs no wait lists, so there the blocks tell who depends on whom.
        while command is not None:
            if blocks is None or not blocks.isdisjoint(command.blocks[: command.write_count]):
                found[command], blocks = None, blocks or set()
                blocks.update(command.blocks)
                left += command.after or ()
            command = command.earlier() if command.queue.in_order else None
    return list(found)


cdef list user_events_behind(Command writer):
    """Return the user events that a write depends on. Raise if it is known to be lost."""
    cdef dict events = {}
    cdef Command command
    cdef Event gate
    for command in sources_of(writer):
        failures = [(<DeviceBlock>block).failure for block in command.blocks]
        for failure in failures + [(<Command>earlier).failure for earlier in command.after or ()]:
            if failure is not None:
                raise failure_error(failure)
        for gate in command.gates or ():
            if gate.is_user_event:
                events[<size_t>gate.event] = gate
    return list(events.values())


@cython.no_gc
@cython.final
@cython.internal
cdef class Hold(Operation):
    """Keeps a block where it is for another pool's command, and tells what that must wait for."""

    cdef Handle owner
    cdef Memory memory

    cdef Command track(self):
        cdef DeviceBlock block = self.first.owned_block()
        cdef Command writer = block.writer
        if writer is not None and not self.state.tracker.retire_for_other_queue(writer):
            writer.queue.flush()
            # Intel reports success behind a failed event, so the writer's gates are watched too.
            watched = (writer.gates or [])[:MOST_INHERITED]
            if self.state.tracker.user_gated or self.state.tracker.has_failed:
                watched += user_events_behind(writer)
            self.gates.append(retain_event(writer.event, &self.state.traits))
            self.gates += [implied(gate) for gate in watched]
        if block.present_failure() is not None:
            raise failure_error(block.failure)
        self.memory = block.memory
        self.owner.share(block)
        return None

    cdef end(self, Command reader):
        """If this raises, the block stays until `reader` is retired, which holds `owner`."""
        cdef PoolState state = self.state
        cdef Event event
        if reader is not None and not reader.is_retired:
            event = retain_event(reader.event, &state.traits)
            with state.lock:
                if not state.is_closed:
                    queue = state.own_queues.other_pools()
                    state.tracker.add_reader(queue, self.owner.block, event, self.gates)
                    self.note_uses()
        self.owner.end()


cdef object copy_between_pools(Handle target, Handle source, queue_wrapper, list gates):
    """Return the event, or None if either pool would first have to make room, or has a borrow.

    No thread may hold two pools' locks. So the target's pool copies from memory that it does not
    track, and the source's pool then counts that command as a reader. Other threads may be waiting
    to spill the source meanwhile, so nothing here may wait for them.
    """
    cdef Queue queue = queue_of(target, queue_wrapper)
    cdef Handle between = temporary_between(target, source, queue)
    cdef Hold hold = Hold.__new__(Hold)
    cdef Operation copy = None
    hold.begin(source.state, None, list(gates or ()))
    hold.use(source, source.layout, False, COPY_SOURCE)
    hold.owner = new_handle(Handle, source._engine, source.state, hold.first.layout, None, None)
    if is_borrowed(source) or is_borrowed(target) or not hold.submit_at_once():
        return None
    try:
        contents = new_foreign(target.state, hold.memory.mem, hold.first.start, hold.first.layout)
        contents.image = source.image
        if source.strides is not None:
            contents.set_strides(source.strides)
        copy = plan_copy(target, between, contents, queue, hold.gates or None, hold.owner)
        copy.returns_event = True
        return copy.event if copy.submit_at_once() else None
    finally:
        hold.end(None if copy is None else copy.command)
        if copy is not None and copy.command is not None:
            flush(target.state.tracker, copy.command)
