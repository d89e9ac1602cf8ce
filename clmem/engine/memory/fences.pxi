# The queues on which other code may use lent memory, and the markers that stand for its commands.
#
# Those commands are not tracked, so a *fence*, a marker on each known queue, stands in for them. A
# sole in-order queue orders the next owner by itself. There the fence is put off until the block is
# wanted idle.

# A fence costs as much as several launches. So a loop on small blocks places one for this many of
# them, or for this many bytes, or after this long.
cdef Py_ssize_t BLOCKS_PER_FENCE = 32
cdef int64_t BYTES_PER_FENCE = 256 << 10
cdef double SECONDS_PER_FENCE = 0.002


@cython.no_gc
@cython.final
@cython.internal
cdef class Fences:
    """Every method needs the pool's lock."""

    cdef Inventory inventory
    cdef Tracker tracker
    # By address. The first is the pool's own.
    cdef dict known_queues
    cdef Py_ssize_t review_above
    # Blocks that other code may be using, with no fence behind its commands yet.
    cdef list unfenced
    cdef bint has_lent
    cdef double fenced_at

    def __init__(self, Inventory inventory, Tracker tracker):
        self.inventory, self.tracker = inventory, tracker
        self.known_queues, self.review_above, self.unfenced = {}, 8, []

    cdef note_unseen_uses(self, DeviceBlock block):
        if not block.is_unfenced:
            block.is_unfenced = True
            self.unfenced.append(block)

    cdef int64_t batch_size(self, Request request) noexcept:
        """Return for how many blocks like the one requested a fence is put off now."""
        if not request.is_lent or request.is_exact or self.inventory.sole_queue is not None:
            return 0
        if perf_counter() - self.fenced_at > SECONDS_PER_FENCE:
            return 0
        return min(BLOCKS_PER_FENCE, BYTES_PER_FENCE // request.least)

    cdef list fence(self, bint always=False):
        """Make a fence a use of the unfenced blocks, and return its markers."""
        cdef DeviceBlock block
        if not (self.unfenced or always):
            return None
        self.fenced_at = perf_counter()
        markers = [self.mark(queue, self.unfenced) for queue in self.known_queues.values()]
        while self.unfenced:
            block = self.unfenced.pop()
            block.is_unfenced = False
            if block.free_list is not None:
                self.inventory.file(block)
        # On a simulator, a flush runs the commands, however long they take.
        if not self.tracker.traits.is_simulator:
            self.tracker.flush()
        return markers

    cdef Command mark(self, Queue queue, list blocks):
        cdef Command marker = self.tracker.fence(queue, blocks)
        marker.is_fence = self.has_lent
        return marker

    cdef order_behind(self, DeviceBlock block):
        """Make whatever comes next on any known queue wait for the block's uses so far."""
        cdef Queue queue
        for queue in self.known_queues.values():
            if queue.last_marker is None:
                self.tracker.order_behind(queue, [block])

    cdef Queue learn_queue(self, address, bint must_order=False):
        """Blocks that were lent while busy were ordered only on the queues known then.

        So a later queue waits for their earlier uses. Where a user event may hold those back, that
        is left to `order_use`, unless the caller says that it `must_order`.
        """
        cdef Queue queue = self.known_queues.get(address)
        cdef DeviceBlock block
        if queue is None:
            if len(self.known_queues) > self.review_above:
                self.tracker.look(0)
                self.forget_dropped_queues()
                self.review_above = 2 * len(self.known_queues) + 8
            queue = self.known_queues[address] = retain_queue(<cl_queue><size_t>address)
            self.tracker.add_queue(queue)
        queue.last_marker = None
        self.note_queues()
        if self.has_lent and not queue.is_ordered:
            if may_have_user_events() and not must_order:
                return queue
            self.tracker.order_behind(
                queue, [block for block in self.inventory.owned_blocks() if block.was_lent_busy]
            )
        queue.is_ordered = True
        return queue

    cdef order_use(self, DeviceBlock block, address):
        """Call before a command on a lent block. It takes the lock, in the rare case of a need."""
        cdef Queue queue = self.known_queues.get(address)
        if block.was_lent_busy and queue is not None and not queue.is_ordered:
            with self.tracker.lock:
                self.tracker.order_behind(queue, [block])

    cdef forget_dropped_queues(self):
        """Forget the queues that only clmem still holds."""
        cdef Queue queue
        if len(self.known_queues) < 2:
            return
        for address, queue in list(self.known_queues.items())[1:]:
            if queue.in_flight() or not (queue.last_marker is not None or queue.is_dropped()):
                continue
            if self.has_lent and queue.last_marker is None:
                queue.last_marker = self.mark(queue, [])
                continue
            del self.known_queues[address]
            self.tracker.remove_queue(queue)
            self.note_queues()

    cdef note_queues(self):
        cdef Queue first = next(iter(self.known_queues.values()))
        is_sole = first.in_order and len(self.known_queues) == 1
        self.inventory.sole_queue = first if is_sole else None
        if not is_sole:
            self.fence()
