"""The reuse and eviction policy, and the books. Nothing here calls OpenCL."""

cimport cython
from libc.stdint cimport INT64_MAX

from .blocks cimport LEAST_BLOCK, MOST_BYTES, size_class

from ..stats import Stats

cdef enum:
    # A miss evicts until the pool holds at most the peak of requested bytes plus this percentage.
    # Live blocks waste at most the same percentage of the peak, so eviction can always get there.
    SPARE_PERCENT = 40
    # A request may take a block up to this many times its size.
    SLACK = 6
    # Sizes vary at random within bounds once eviction has replaced the owned blocks this many
    # times over, and the peak has not grown. Any block may then fill its share of the budget.
    TURNOVERS = 8
    # A block that would free less than one part in this many of the excess is evicted last.
    EXCESS_PER_VICTIM = 4
    # A block may waste one part in this many of the room that is left under the limit.
    ROOM_PER_WASTE = 16
    # Blocks get the least size while live ones waste at most one part in this many of the limit.
    # Smaller ones are cached only while they would take no more than that at the least size.
    LIMIT_PER_WASTE = 64
    # How far a loop may run ahead on fresh blocks before it takes busy ones. Lent blocks get
    # more, since taking a busy one makes every queue wait.
    RUN_AHEAD = 4
    LENT_RUN_AHEAD = 8
    MOST_BUSY_BLOCKS = 256


cdef inline int64_t spare_for(int64_t peak) noexcept:
    return peak // 100 * SPARE_PERCENT + peak % 100 * SPARE_PERCENT // 100


@cython.no_gc
cdef class Cache:
    """Decides which block serves a request, and which to give back.

    Only blocks on `idle` are known to be out of use. The other free lists belong to the caller,
    who moves blocks here when their commands end.
    """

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

    cdef bint is_piling_up(self, FreeList busy, Block block, bint is_lent) noexcept:
        """Return whether a request should take `block` from `busy` instead of a new one."""
        # Buffers that were live together may well be pending together: that is no pile-up.
        cdef int64_t let_go = self.peak_requested - self.requested
        cdef int64_t ahead = (LENT_RUN_AHEAD if is_lent else RUN_AHEAD) * block.capacity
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
            # Each release is a driver call, however little it frees.
            rank += block.capacity * EXCESS_PER_VICTIM >= excess
            weight = <double>(self.allocations - block.released_at + 1) * block.capacity
            if rank > best_rank or (rank == best_rank and weight > best_weight):
                best, best_rank, best_weight = block, rank, weight
        return best

    cdef void forget_peak(self, int64_t keep) noexcept:
        """Start the budget afresh, or a peak that is long past would excuse any cache."""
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
        block.nbytes = 0
        self.allocations += 1
        self.served += nbytes
        self.owned_blocks += 1
        self.most_owned = max(self.most_owned, self.owned_blocks)
        self.live += block.capacity
        self.resize(block, nbytes)

    cdef void count_empty_request(self) noexcept:
        self.allocations += 1

    cdef void take_back(self, Block block) noexcept:
        """End a block's ownership. The caller then puts it on a free list, or discards it."""
        block.released_at = self.allocations
        self.owned_blocks -= 1
        self.live -= block.capacity
        if block.capacity:
            self.requested -= block.nbytes
        else:
            self.spilled -= block.nbytes

    cdef void resize(self, Block block, int64_t nbytes) noexcept:
        """Change what an owned block's owner has asked for."""
        if block.capacity:
            self.requested += nbytes - block.nbytes
        else:
            self.spilled += nbytes - block.nbytes
        block.nbytes = nbytes
        self.peak_requested = max(self.peak_requested, self.requested)

    cdef void spill(self, Block block) noexcept:
        """Record that an owned block is about to give up its memory."""
        self.live -= block.capacity
        self.requested -= block.nbytes
        self.spilled += block.nbytes

    cdef restore(self, Block block, Block source):
        """Record that a spilled block is about to take the memory of an ownerless one."""
        if source.free_list is not None:
            source.free_list.remove(source)
        self.live += source.capacity
        self.requested += block.nbytes
        self.spilled -= block.nbytes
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
        self.spill(block)
        self.discard(block)
        block.capacity = block.nbytes
        self.add(block)
        self.restore(block, block)

    def release_without_device(self, Block block not None):
        self.take_back(block)
        if self.would_keep(block):
            self.idle.add(block)
        else:
            self.discard(block)
