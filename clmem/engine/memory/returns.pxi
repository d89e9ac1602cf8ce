# Takes released blocks back, and fences those on which other code may have put commands.
#
# Such commands are unseen, so a marker on each known queue stands in for them. A sole in-order
# queue orders the next owner by itself. There the marker is put off until the block is wanted idle.

# An allocation looks again at no more than this many blocks that were still mapped.
cdef Py_ssize_t MAPPED_PER_DRAIN = 16


cdef DeviceBlock released_block(entry):
    return entry[0] if type(entry) is tuple else entry


@cython.no_gc
@cython.final
cdef class Returns:
    """Every method but `release` and `await_release` needs the pool's lock."""

    cdef Inventory inventory
    cdef Tracker tracker
    cdef bint is_simulator
    cdef bint counts_commands
    # One entry for each ownership that has ended: a block or, for a loan of a borrowed block or of
    # a sub-region, the block and that region or None.
    # The GIL guards this, so that a release takes no lock.
    # Only the first `release_count` are used, which spares a loop the resizing.
    cdef list released
    cdef Py_ssize_t release_count
    # Entries whose memory is still mapped into the host.
    cdef list mapped
    cdef LoanWatch watch
    # Returned lent blocks that check mode has yet to look at.
    cdef list unchecked
    # The queues on which other code may use lent buffers, by address.
    cdef dict known_queues
    cdef Py_ssize_t review_above
    cdef list unfenced
    cdef bint has_lent
    cdef bint is_closed
    # Whether the worker has asked to hear of the next release.
    cdef bint is_awaited
    # The count of allocations when it last asked.
    cdef int64_t asked_at

    def __init__(self, Inventory inventory, Tracker tracker, Traits traits):
        self.inventory, self.tracker, self.is_simulator = inventory, tracker, traits.is_simulator
        self.counts_commands = traits.counts_commands
        self.released, self.mapped, self.unchecked, self.unfenced = [], [], [], []
        self.known_queues, self.review_above = {}, 8
        self.watch = LoanWatch(self.known_queues, traits)

    cdef release(self, entry):
        if not self.is_closed:
            self.push(entry)
            if self.inventory.logs or self.inventory.cache.spilled or not self.inventory.is_holding:
                wake_worker()
            # The sooner an ended loan's markers are placed, the less else they cover.
            elif type(entry) is tuple or self.is_awaited:
                wake_worker()

    cdef bint await_release(self) noexcept:
        cdef Cache cache = self.inventory.cache
        self.is_awaited = cache.allocations == self.asked_at and not (
            cache.reserved > cache.live or self.release_count or self.mapped
        )
        self.asked_at = cache.allocations
        return self.is_awaited

    cdef push(self, entry):
        if self.release_count == len(self.released):
            self.released.append(None)
        self.released[self.release_count] = entry
        self.release_count += 1

    cdef drain(self, bint thorough=False):
        """End the ownerships that were released since the last call, oldest first."""
        cdef Py_ssize_t done = 0, count
        if self.mapped:
            count = len(self.mapped) if thorough else MAPPED_PER_DRAIN
            for entry in self.mapped[:count]:
                self.push(entry)
            del self.mapped[:count]
        try:
            while done < self.release_count:
                self.end_ownership(self.released[done])
                self.released[done] = None
                done += 1
        finally:
            self.release_count -= done
            if self.release_count:
                del self.released[:done]

    cdef end_ownership(self, entry):
        cdef Memory region = None
        cdef DeviceBlock block
        if type(entry) is tuple:
            block, region = entry
        else:
            block = <DeviceBlock>entry
            if block.is_lent and block.has_handle:
                self.watch.review_before_release(block)
        if block.is_lent:
            # A sub-region may be mapped without the block showing it.
            if (region is not None and self.watch.is_mapped(region)) or (
                block.owners == 1 and region is None and self.watch.is_mapped(block.memory)
            ):
                self.mapped.append(entry)
                return
            if region is not None:
                # The block's turn comes next, when the region no longer refers to it.
                self.push((block, None))
                region.release_now()
                return
        if block.plain_flags and block.owners == 1 and not self.counts_commands:
            # Another holder may enqueue behind the fence and then let go, which would not show.
            if block.memory.count(MEM_REFERENCE_COUNT) > 1:
                block.is_unwanted = True
        if self.watch.seemingly_mapped:
            self.watch.note_return(block)
        if block.owners > 1:
            block.remove_owner(type(entry) is tuple)
            if block.is_lent and block.has_handle_alone():
                self.watch.note_last_loan(block)
        elif block.is_lent and block.notes is not None:
            self.unchecked.append(block)
        else:
            if block.is_lent and not self.is_unreferenced(block):
                self.note_unseen_uses(block)
            self.inventory.take_back(block)

    cdef bint is_unreferenced(self, DeviceBlock block) except -1:
        """Return whether the driver shows that no command uses a plain block."""
        return (
            self.counts_commands and block.plain_flags
            and block.memory.count(MEM_REFERENCE_COUNT) == 1
        )

    cdef review_loans(self):
        if self.mapped or self.watch.ended:
            self.watch.review([released_block(entry) for entry in self.mapped])

    cdef void note_loan(self, DeviceBlock block) noexcept:
        block.is_lent = True
        self.has_lent = True

    cdef note_unseen_uses(self, DeviceBlock block):
        if not block.is_unfenced:
            block.is_unfenced = True
            self.unfenced.append(block)

    cdef fence(self, bint always=False):
        """Put a marker on every known queue, behind the unseen uses of returned lent blocks."""
        cdef DeviceBlock block
        if not (self.unfenced or always):
            return
        for queue in self.known_queues.values():
            self.tracker.fence(<Queue>queue, self.unfenced)
        while self.unfenced:
            block = self.unfenced.pop()
            block.is_unfenced = False
            if block.free_list is not None:
                self.inventory.file(block)
        if not self.is_simulator:  # There a flush runs the commands, however long they take.
            self.tracker.flush()

    cdef order_behind(self, DeviceBlock block):
        """Make whatever comes next on any known queue wait for the block's uses so far."""
        cdef Queue queue
        for queue in self.known_queues.values():
            if queue.last_marker is None:
                self.tracker.order_behind(queue, [block])

    cdef Queue learn_queue(self, address):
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
        queue.is_ordered = False
        self.note_queues()
        if self.has_lent:
            # Buffers that were lent while busy were ordered only on the queues known then.
            self.tracker.order_behind(
                queue, [block for block in self.inventory.owned_blocks() if block.is_lent]
            )
        queue.is_ordered = True
        return queue

    cdef forget_dropped_queues(self):
        """Forget the queues that only the pool still holds. The first is the pool's own."""
        cdef Queue queue
        if len(self.known_queues) < 2:
            return
        for address, queue in list(self.known_queues.items())[1:]:
            if queue.in_flight() or not (queue.last_marker is not None or queue.is_dropped()):
                continue
            if self.has_lent and queue.last_marker is None:
                queue.last_marker = self.tracker.fence(queue, [])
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

    cdef close(self):
        """End every ownership. Each block is freed now, or when its commands end."""
        cdef DeviceBlock block
        self.is_closed = True
        self.inventory.stop_holding()
        # A lent buffer holds its memory by itself, so the pool can simply let go of that.
        for entry in self.released[: self.release_count] + self.mapped + self.unchecked:
            self.tracker.lock.drop_later(entry)
            block = released_block(entry)
            if block.is_lent:
                self.note_unseen_uses(block)
        self.released, self.mapped, self.unchecked, self.release_count = [], [], [], 0
        self.watch.close()
        for block in self.inventory.owned_blocks():
            self.inventory.take_back(block)
