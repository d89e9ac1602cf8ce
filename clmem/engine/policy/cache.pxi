# The reuse and eviction policy, and the books. Nothing here calls OpenCL.

cdef enum:
    # A miss evicts until the pool holds at most the peak of requested bytes plus this percentage.
    # Live blocks waste at most the same percentage of the peak, so eviction can always get there.
    SPARE_PERCENT = 40
    # A request may take a block up to this many times its size.
    SLACK = 6
    # If eviction has replaced the blocks this many times over while the peak stayed level, sizes
    # vary at random, and close fits only cause more misses. A request may then take any block up
    # to the budget divided by the number of blocks.
    TURNOVERS = 8
    # Blocks below 1/4 of the bytes to be freed are evicted last, since each costs a driver call.
    EXCESS_PER_VICTIM = 4
    # Near the limit, fits get closer: a block may waste 1/16 of the room that is left.
    ROOM_PER_WASTE = 16
    # Tiny requests are rounded up to LEAST_BLOCK until live blocks waste 1/64 of the limit. Exact
    # ones are cached only while their number times LEAST_BLOCK is below that share too.
    LIMIT_PER_WASTE = 64
    # A loop that runs ahead of the device gets this many new blocks, and then reuses busy ones.
    RUN_AHEAD = 4
    MOST_BUSY_BLOCKS = 256


cdef inline int64_t spare_for(int64_t peak) noexcept:
    return peak // 100 * SPARE_PERCENT + peak % 100 * SPARE_PERCENT // 100


@cython.no_gc
@cython.final
cdef class Cache:
    """Decides which block serves a request, and which to give back.

    Only blocks on `idle` are known to be out of use. The other free lists belong to the caller,
    who moves blocks here when their commands end.
    """

    cdef readonly int64_t limit
    cdef readonly int64_t largest
    cdef FreeList idle
    cdef readonly int64_t owned_blocks
    # What the owners of spilled blocks asked for. The next two leave those blocks out.
    cdef readonly int64_t spilled
    cdef readonly int64_t requested, live, reserved, peak_requested, peak_reserved
    cdef readonly int64_t allocations, driver_allocations, driver_releases
    # The sum of all requests.
    cdef readonly int64_t served
    cdef int64_t small_blocks
    cdef Repeats repeats
    cdef bint is_loop_at_limit
    # The most blocks that were owned together, the size class of the peak, and the evictions since
    # that class last changed.
    cdef int64_t most_owned, peak_class, churn

    def __cinit__(self):
        self.idle, self.repeats = FreeList(), Repeats()

    def __init__(self, limit, largest):
        self.limit, self.largest = min(limit, MOST_BYTES), min(limit, largest, MOST_BYTES)

    cpdef int64_t pending(self) noexcept:
        return self.reserved - self.live - self.idle.nbytes

    cdef int64_t room(self) noexcept:
        """Return the bytes under the limit that are idle or not reserved."""
        return self.limit - self.reserved + self.idle.nbytes

    def stats(self):
        return Stats(
            self.requested + self.spilled, self.live, self.pending(), self.idle.nbytes,
            self.reserved, self.peak_reserved, self.allocations, self.driver_allocations,
            self.driver_releases, self.spilled,
        )

    cdef int64_t largest_fit(self, int64_t nbytes) noexcept:
        """Return the capacity of the biggest block that `nbytes` should take."""
        cdef int64_t waste = self.live - self.requested
        cdef int64_t peak = max(self.peak_requested, self.requested + nbytes)
        cdef int64_t budget = peak + spare_for(peak), spare = spare_for(peak) - waste
        if self.churn > TURNOVERS * self.most_owned:
            spare = max(spare, min(budget // self.most_owned, budget - self.live) - nbytes)
        spare = min(spare, (SLACK - 1) * nbytes)
        if nbytes < LEAST_BLOCK:
            spare = 0 if waste > self.limit // LIMIT_PER_WASTE else max(spare, LEAST_BLOCK - nbytes)
        return nbytes + max(0, min(spare, (self.limit - self.live - nbytes) // ROOM_PER_WASTE))

    cdef int64_t new_capacity(self, int64_t nbytes, int64_t kind) noexcept:
        # A loop's sizes may fit under the limit where their classes do not.
        cdef int64_t rounded = nbytes if self.is_loop_at_limit else size_class(nbytes)
        cdef int64_t capacity = min(max(rounded, LEAST_BLOCK), self.largest)
        return capacity if not kind and capacity <= self.largest_fit(nbytes) else nbytes

    cdef bint would_keep(self, Block block) noexcept:
        return block.capacity >= LEAST_BLOCK or (
            self.small_blocks * LEAST_BLOCK <= self.limit // LIMIT_PER_WASTE
        )

    cdef bint is_piling_up(self, FreeList busy, Block block) noexcept:
        """Return whether a request should take `block` from `busy` instead of a new one."""
        # What was live at the peak may all be released at once. Only more than that piles up.
        cdef int64_t let_go = self.peak_requested - self.requested
        cdef int64_t ahead = RUN_AHEAD * block.capacity
        return busy.nbytes > let_go + let_go // 4 + ahead or busy.count > MOST_BUSY_BLOCKS

    cdef int64_t note_miss(self, int64_t nbytes, int64_t kind) except? -1:
        """Record a miss, and return the reserved bytes to evict down to before growing."""
        cdef int64_t peak = max(self.peak_requested, self.requested + nbytes)
        cdef bint is_loop = self.repeats.note_miss(nbytes, kind, peak, self.allocations)
        cdef bint is_full = self.reserved + size_class(nbytes) > self.limit
        if size_class(peak) != self.peak_class:
            self.peak_class, self.churn = size_class(peak), 0
        self.is_loop_at_limit = is_loop and (is_full or self.is_loop_at_limit)
        cdef int64_t budget = self.limit if is_loop else min(peak + spare_for(peak), self.limit)
        return budget - self.new_capacity(nbytes, kind)

    cpdef list evict(self, int64_t target, int64_t unused_since=INT64_MAX):
        """Drop idle blocks until at most `target` bytes are reserved, and return them."""
        cdef list victims = []
        cdef Block victim
        while self.reserved > target:
            victim = self.victim(self.reserved - target, unused_since)
            if victim is None:
                break
            self.repeats.note_eviction(victim.capacity, victim.kind, self.allocations)
            self.churn += 1
            victims.append(victim)
            self.discard(victim)
        return victims

    cdef Block victim(self, int64_t excess, int64_t unused_since):
        """Return the best one to evict among the oldest idle block of each size."""
        cdef Block block, best = None
        cdef int rank, best_rank = -1
        cdef double weight, best_weight = 0
        for index in range(self.idle.bin_count):
            block = <Block>self.idle.bins[index].oldest
            if block.released_at > unused_since:
                continue
            # A loop that only just fits has no room for blocks that it leaves unused or part empty.
            rank = 2 * (self.is_loop_at_limit and (
                block.released_at <= self.repeats.round_began
                or block.capacity > max(block.nbytes, LEAST_BLOCK)
            ))
            rank += block.capacity * EXCESS_PER_VICTIM >= excess
            weight = <double>(self.allocations - block.released_at + 1) * block.capacity
            if rank > best_rank or (rank == best_rank and weight > best_weight):
                best, best_rank, best_weight = block, rank, weight
        return best

    cdef void forget_peak(self, int64_t keep) noexcept:
        """Lower the peak that the budget is reckoned from, or the cache would soon grow back."""
        self.peak_requested = self.requested + min(keep, self.peak_requested - self.requested)
        self.most_owned = max(self.owned_blocks, 1)

    cdef void reset_peak(self) noexcept:
        """Only the statistic: measuring must not change what the pool keeps."""
        self.peak_reserved = self.reserved

    cdef void add(self, Block block) noexcept:
        """Enter a block that the driver has just made."""
        self.driver_allocations += 1
        self.reserved += block.capacity
        self.small_blocks += block.capacity < LEAST_BLOCK
        self.peak_reserved = max(self.peak_reserved, self.reserved)

    cdef discard(self, Block block):
        """Strike out a block that has no owner."""
        if block.free_list is not None:
            block.free_list.remove(block)
        self.driver_releases += 1
        self.reserved -= block.capacity
        self.small_blocks -= block.capacity < LEAST_BLOCK

    cdef hand_out(self, Block block, int64_t nbytes):
        if block.free_list is not None:
            block.free_list.remove(block)
        block.nbytes = nbytes
        self.allocations += 1
        self.served += nbytes
        self.owned_blocks += 1
        self.most_owned = max(self.most_owned, self.owned_blocks)
        self.count_owned(block, 1)

    cdef void take_back(self, Block block) noexcept:
        """End a block's ownership. The caller then puts it on a free list, or discards it."""
        block.released_at = self.allocations
        self.owned_blocks -= 1
        self.count_owned(block, -1)

    cdef void resize(self, Block block, int64_t nbytes) noexcept:
        """Change what an owned block's owner has asked for."""
        self.count_owned(block, -1)
        block.nbytes = nbytes
        self.count_owned(block, 1)

    cdef void count_owned(self, Block block, int sign) noexcept:
        """Add an owned block to the books, or with -1 take it off them."""
        self.live += sign * block.capacity
        if block.capacity:
            self.requested += sign * block.nbytes
        else:
            self.spilled += sign * block.nbytes
        self.peak_requested = max(self.peak_requested, self.requested)

    def serve_without_device(self, nbytes, int64_t kind=0):
        """Serve a request as a pool with nothing in flight does. None if it cannot fit."""
        if nbytes > self.largest or self.live + nbytes > self.limit:
            return None
        cdef Block block = self.idle.best_fit(nbytes, self.largest_fit(nbytes), kind)
        if block is None:
            self.evict(self.note_miss(nbytes, kind))
            block = Block(self.new_capacity(nbytes, kind), kind)
            self.add(block)
        self.hand_out(block, nbytes)
        return block

    def refit_without_device(self, Block block not None):
        """Give an owned block no spare capacity."""
        self.count_owned(block, -1)
        self.discard(block)
        block.capacity = block.nbytes
        self.add(block)
        self.count_owned(block, 1)

    def release_without_device(self, Block block not None):
        self.take_back(block)
        if self.would_keep(block):
            self.idle.add(block)
        else:
            self.discard(block)
