# Finds or makes the block for a request, and evicts others. It never waits for a command.


cdef bint is_held_back(DeviceBlock block, set stuck) except -1:
    for use in block.add_dependencies(None, None, True) or ():
        if (<Command>use).queue in stuck:
            return True
    return False


@cython.no_gc
@cython.final
cdef class Allocator:
    """Every method needs the pool's lock."""

    cdef Cache cache
    cdef Inventory inventory
    cdef Tracker tracker
    cdef Returns returns
    cdef Fences fences
    cdef cl_context context
    cdef Traits traits
    # The bytes that check mode wants on each side of a block, beyond its capacity.
    cdef int64_t guard
    # Whether lent blocks stand for the driver's own, which no user event can hold back.
    cdef bint replaces_driver
    # The reserved bytes that a miss could not evict down to, or -1, and when that was.
    cdef int64_t eviction_target
    cdef int64_t put_off_at
    # The count of allocations when the worker last asked whether the queues are idle.
    cdef int64_t asked_at

    def __init__(self, Returns returns, size_t context, Traits traits, int64_t guard):
        self.returns, self.fences = returns, returns.loans.fences
        self.tracker, self.inventory = self.fences.tracker, returns.inventory
        self.cache, self.context = self.inventory.cache, <cl_context>context
        self.traits, self.guard = traits, guard
        self.eviction_target = self.asked_at = -1

    cdef DeviceBlock acquire(self, Request request):
        """Return the block that has got memory for the request, or None if there is none now.

        Memory that is discarded must be released first, which takes a release of the lock.
        """
        cdef DeviceBlock block
        if request.spilled is not None:
            block = self.unshared_block(request, request.most) or self.new_block(request)
            if block is None:
                return None
            self.inventory.relocate(request.spilled, block)
            return request.spilled
        block = self.reuse(request)
        if block is None and not (request.has_missed or request.is_exact):
            request.has_missed, block = True, self.make_room(request)
            if self.inventory.discarded:
                return block
        if block is not None:
            return block
        block = self.new_block(request)
        if block is not None:
            return self.hand_out(block, request)
        if request.takes_busy and not self.inventory.discarded_bytes:
            return self.reuse_any(request)
        return None

    cdef DeviceBlock reuse(self, Request request):
        """Serve the request from a free block, if there is one that it should take."""
        self.returns.drain()
        if self.tracker.gated:
            # Learn of a failure before the failed command's blocks are passed on.
            self.tracker.retire_all()
        cdef int64_t most = self.cache.largest_fit(request.least)
        cdef DeviceBlock block = self.free_block(request, most)
        if block is None and self.cache.pending():
            if len(self.fences.unfenced) >= self.fences.batch_size(request) and (
                self.inventory.sole_queue is None or self.inventory.busy_lent.count
                or not self.may_take_busy(request)
            ):
                self.fences.fence()
            # A block that is busy on the request's own queue alone would have served already.
            if request.is_lent or self.cache.pending() > request.queue.ready.nbytes:
                self.tracker.look(MARKER_SECONDS)
            else:
                self.tracker.retire_all()
            block = self.free_block(request, most)
            if block is None and not request.is_lent:
                block = self.piled_up_block(request, most)
        return None if block is None else self.hand_out(block, request)

    cdef bint may_take_busy(self, Request request) except -1:
        """Return whether a request that is below the limit may take a block that is in use.

        Nothing but its queue's order keeps other code's command behind the block's earlier uses.
        """
        return not request.is_lent or not (
            request.plain_flags or self.tracker.is_order_at_risk()
            or (self.replaces_driver and may_have_user_events())
        )

    cdef DeviceBlock free_block(self, Request request, int64_t most):
        """Return the best fit among the blocks that would make nothing wait."""
        cdef DeviceBlock idle = self.unshared_block(request, most)
        if (request.is_lent and self.inventory.sole_queue is None) or (
            not self.may_take_busy(request)
        ):
            return idle
        most = most if idle is None else idle.capacity
        ready = request.queue.ready.best_fit(request.least, most, request.kind)
        return idle if ready is None else <DeviceBlock>ready

    cdef DeviceBlock unshared_block(self, Request request, int64_t most):
        """Return the best fit among the idle blocks.

        Other code may retain a plain buffer, and use it after Python has dropped it. A block that
        anything else holds is therefore left to its holder.
        """
        cdef DeviceBlock block
        while True:
            block = <DeviceBlock>self.cache.idle.best_fit(request.least, most, request.kind)
            if block is None or not (block.plain_flags or (request.plain_flags and block.is_lent)):
                return block
            if block.memory.count(MEM_REFERENCE_COUNT) == 1:
                return block
            self.inventory.discard(block)

    cdef DeviceBlock piled_up_block(self, Request request, int64_t most):
        # Only from what this queue's own requests have piled up, so that a stuck queue does not
        # pass its blocks on to the others.
        cdef FreeList busy = request.queue.busy_elsewhere
        if busy.count <= request.queue.allowed_busy:
            return None
        block = <DeviceBlock>busy.best_fit(request.least, most, request.kind, True)
        return block if block is not None and self.cache.is_piling_up(busy, block) else None

    cdef DeviceBlock reuse_any(self, Request request):
        """Serve the request from a free block, however busy: the device waits, not the host."""
        cdef DeviceBlock block, stuck_fit = None
        cdef FreeList busy
        if request.plain_flags:
            return None
        self.fences.fence()
        cdef int64_t most = max(size_class(request.least), self.cache.largest_fit(request.least))
        cdef set stuck = self.tracker.gated_queues() - {request.queue}
        for busy in self.busy_lists([request.queue] + self.tracker.queues):
            block = <DeviceBlock>busy.best_fit(request.least, most, request.kind, True)
            if block is None or block.plain_flags:
                continue
            if not is_held_back(block, stuck):
                return self.hand_out(block, request)
            stuck_fit = block if stuck_fit is None else stuck_fit
        if stuck_fit is None:
            return None
        # A block behind a shut gate would hold this queue up too. It is taken only when no
        # memory that is on its way back by itself is left to wait for.
        cdef int64_t returning = self.cache.pending() - self.bytes_held_back(stuck)
        if returning and self.cache.room() + returning >= request.least:
            return None
        return self.hand_out(stuck_fit, request)

    cdef list busy_lists(self, list queues):
        cdef list lists = [self.inventory.busy_lent]
        cdef Queue queue
        for queue in dict.fromkeys(queues):
            lists += [queue.ready, queue.busy_elsewhere]
        return lists

    cdef int64_t bytes_held_back(self, set stuck) except -1:
        """Return the pending bytes that wait for a command on any of these queues."""
        cdef int64_t nbytes = 0
        cdef FreeList busy
        cdef DeviceBlock block
        for busy in self.busy_lists(self.tracker.queues) + [self.inventory.unwanted]:
            for block in busy.blocks():
                nbytes += block.capacity if is_held_back(block, stuck) else 0
        return nbytes

    cdef DeviceBlock make_room(self, Request request):
        """Evict stale blocks ahead of a new one, unless one comes free that serves the request.

        What is busy is left for the worker to evict.
        """
        cdef Cache cache = self.cache
        cdef DeviceBlock block
        cdef int64_t target = cache.note_miss(request.least, request.kind)
        self.eviction_target = -1
        # One batch fills while the fence of the last one ends.
        is_filling = self.inventory.busy_lent.count < 2 * self.fences.batch_size(request)
        if cache.reserved > max(target, cache.live) and not is_filling and self.may_evict():
            block = self.reuse(request)
            if block is not None:
                return block
            self.inventory.evict(target)
        if cache.reserved > max(target, cache.live):
            self.eviction_target = target + cache.new_capacity(request.least, request.kind)
            self.put_off_at = cache.allocations
            wake_worker()
        return None

    cdef bint may_evict(self) except -1:
        """Find out which blocks are idle, and return whether releasing one would not wait."""
        cdef Tracker tracker = self.tracker
        cdef double deadline = perf_counter() + MARKER_SECONDS
        if self.traits.is_simulator:  # There a flush runs the commands, however long they take.
            return True
        tracker.retire_all()
        if not (tracker.is_busy() and tracker.has_stalled(MARKER_SECONDS)):
            self.fences.fence(self.traits.release_waits)
            tracker.cover_all()
            tracker.flush()
            tracker.retire_all()
            while tracker.is_busy() and perf_counter() < deadline:
                yield_processor()
                tracker.retire_all()
        return not (self.traits.release_waits and tracker.is_busy())

    cdef evict_overdue(self):
        if self.eviction_target < 0:
            return
        # On a GPU that other processes share, no marker ends within `may_evict`'s short wait. So
        # the one from the last visit counts, if it has ended and nothing was allocated since.
        cdef bint is_quiet = self.asked_at == self.cache.allocations and not self.tracker.is_busy()
        self.asked_at = self.cache.allocations
        if is_quiet or self.may_evict():
            # What has been used again since then is not stale.
            self.inventory.evict(self.eviction_target, self.put_off_at)
            if self.cache.reserved <= self.eviction_target or not self.cache.pending():
                self.eviction_target = -1

    cdef DeviceBlock new_block(self, Request request):
        """Evict what is in the way and return a new block, if the limit allows."""
        cdef Cache cache = self.cache
        cdef int64_t capacity = cache.new_capacity(request.least, request.kind)
        if request.is_exact or capacity > cache.room():
            capacity = request.least
        if capacity > cache.room():
            return None
        self.inventory.evict(cache.limit - capacity)
        if cache.reserved + self.inventory.discarded_bytes + capacity > cache.limit:
            return None
        cdef DeviceBlock block = DeviceBlock(capacity, request.kind)
        block.memory, block.image = self.create_memory(capacity, request.image), request.image
        self.inventory.add(block)
        return block

    cdef int64_t padded(self, int64_t capacity) noexcept:
        """Return the size of a block's driver buffer. Guards are off the books."""
        cdef int64_t size = capacity + 2 * self.guard
        return size if size <= self.traits.largest_allocation else capacity

    cdef Memory create_memory(self, int64_t capacity, ImageType image):
        if image is None:
            return create_buffer(self.context, READ_WRITE, self.padded(capacity))
        cdef cl_int code = 0
        cdef Memory memory = Memory.__new__(Memory)
        memory.size = capacity
        memory.mem = api.CreateImage(
            self.context, READ_WRITE, &image.channels, &image.description, NULL, &code
        )
        check(code, "clCreateImage")
        return memory

    cdef DeviceBlock hand_out(self, DeviceBlock block, Request request):
        if self.tracker.gated and self.tracker.is_failing(block):
            block.note_failure(None, False)
            self.inventory.file(block)
            return None
        cdef bint is_busy = block.free_list is not self.cache.idle and block.free_list is not None
        if request.is_lent and is_busy and self.tracker.is_order_at_risk():
            self.fences.fence(True)  # If a failure has broken a queue's order, this mends it.
        if request.is_lent and block.is_used_beyond(self.inventory.sole_queue):
            self.fences.order_behind(block)
            if block.memory is None or block.is_tainted:  # That has brought a failure to light.
                return None
        # What lies behind a front guard is shown to a kernel by a sub-buffer, and to a copy by an
        # offset.
        cdef bint has_front = self.traits.makes_sub_buffers and self.traits.copies_images_to_offsets
        cdef int64_t start = self.guard if has_front else 0
        self.inventory.hand_out(block, request.nbytes, request.queue, request.is_lent, start)
        block.plain_flags = request.plain_flags
        if request.is_lent:
            self.returns.loans.add_lease(block)
            block.was_lent_busy = is_busy
        return block
