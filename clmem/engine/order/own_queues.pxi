# The queues that a pool makes for copies of its own.

@cython.no_gc
@cython.final
cdef class OwnQueues:
    """Every method but `put_back` needs the pool's lock."""

    cdef Tracker tracker
    cdef cl_context context
    cdef cl_device device
    cdef cl_flags properties
    cdef bint is_closed
    # None until their first use.
    cdef Queue private_if_made
    cdef Queue _restoring
    cdef Queue _guarding
    cdef Queue _other_pools
    # Those that no stream has now.
    cdef list _spare

    def __init__(self, Tracker tracker, like):
        """They have profiling if the queue `like` has."""
        self.tracker, self._spare = tracker, []
        self.context, self.device = address_of(like.context), address_of(like.device)
        self.properties = like.properties & QUEUE_PROFILING

    cdef Queue private(self):
        """Return a queue that no user's command can hold up."""
        if self.private_if_made is None:
            self.private_if_made = self.create()
        return self.private_if_made

    cdef Queue restoring(self):
        """Return another, so that copies to the device overlap with those from it."""
        if self._restoring is None:
            self._restoring = self.create()
        return self._restoring

    cdef Queue guarding(self):
        """Return a third, on which check mode may wait for the users' commands."""
        if self._guarding is None:
            self._guarding = self.create()
            self._guarding.follows_fences = True
        return self._guarding

    cdef Queue other_pools(self):
        """Return where other pools' commands on this one's blocks are tracked."""
        if self._other_pools is None:
            self._other_pools = self.tracker.add_queue(new_queue(NULL, False))
        return self._other_pools

    cdef Queue take_for_stream(self):
        """Return an empty queue for the copies of one stream."""
        cdef Queue queue
        for queue in reversed(list(self._spare)):
            self.tracker.retire(queue)
            if not queue.in_flight():
                self._spare.remove(queue)
                return queue
        return self.create()

    cdef put_back(self, Queue queue):
        self._spare.append(queue)

    cdef Queue create(self):
        cdef cl_int code = 0
        require_usable(self.is_closed)
        cdef cl_queue created = api.CreateCommandQueue(
            self.context, self.device, self.properties, &code
        )
        check(code, "clCreateCommandQueue")
        try:
            return self.tracker.add_queue(retain_queue(created, True))
        finally:
            api.ReleaseCommandQueue(created)
