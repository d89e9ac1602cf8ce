# The event of an `_async` copy: pyopencl's own, but with clmem's wait.

class CopyEvent(HoldingEvent):
    __slots__ = ()

    def wait(self):
        """Wait for the copy. Raise DeviceError if it, or what it depended on, has failed."""
        cdef PoolState state
        state, command, _ = event_holdings[id(self)]
        try:
            wait(state.tracker, command)
        finally:
            state.drain()  # The thread that retired the copy may not have dropped its array yet.


free_as_base(CopyEvent)


cdef object copy_event(Operation operation):
    """Return the event of an operation that shares one, as a CopyEvent."""
    event = operation.event
    event.__class__ = CopyEvent
    event_holdings[id(event)] = operation.state, operation.command, event_holdings.get(id(event))
    return event
