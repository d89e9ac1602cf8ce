"""The reuse and eviction policy, and the books. Nothing here calls OpenCL."""

from __future__ import annotations

import math

from .blocks import Block, Shelf
from .repeats import Repeats
from .sizes import size_class
from .stats import Stats

# A miss evicts until the pool holds no more than this many times the peak of requested bytes.
BUDGET = 1.55
# A request may take a block SLACK times its size, while live blocks waste at most WASTE of the
# peak. Once growing would evict, reuse is worth more waste, up to all that the budget allows.
SLACK, WASTE = 6, 0.3
TIGHT_SLACK, TIGHT_WASTE = 3, BUDGET - 1
# Size classes may go a little further before new blocks are made to measure.
MOST_WASTE = 0.58
# Blocks up to this size are too small for their waste to matter.
TINY = 256
# A block may waste one part in this many of the room that is left under the limit.
ROOM_PER_WASTE = 16
# How far a loop may run ahead on fresh blocks before it takes busy ones.
# Lent blocks get more, since taking a busy one makes every queue wait.
RUN_AHEAD, LENT_RUN_AHEAD = 4, 8
MAX_BUSY_BLOCKS = 256


class Cache:
    """Decides which block serves a request and which to give back. The caller locks.

    A block is owned, or on exactly one shelf. Only blocks on `idle` are known to be out of
    use; the other shelves belong to the caller, who moves blocks here when their commands end.
    """

    def __init__(self, limit: int, largest: int) -> None:
        self.limit = limit
        self.largest = min(largest, limit)
        self.blocks: dict[Block, None] = {}
        self.idle = Shelf()
        self.owned_blocks = 0
        self.requested = 0
        self.live = 0
        self.reserved = 0
        self.peak_requested = 0
        self.peak_reserved = 0
        self.allocations = 0
        self.driver_allocations = 0
        self.driver_releases = 0
        self._repeats = Repeats()

    @property
    def pending(self) -> int:
        return self.reserved - self.live - self.idle.nbytes

    def stats(self) -> Stats:
        return Stats(
            requested_bytes=self.requested,
            live_bytes=self.live,
            pending_bytes=self.pending,
            idle_bytes=self.idle.nbytes,
            reserved_bytes=self.reserved,
            peak_reserved_bytes=self.peak_reserved,
            allocations=self.allocations,
            driver_allocations=self.driver_allocations,
            driver_releases=self.driver_releases,
        )

    def largest_fit(self, nbytes: int) -> int:
        """Return the capacity of the biggest free block that `nbytes` should take."""
        # Written without min and max, which would double the cost of this on the hot path.
        peak, capacity = self.peak_requested, size_class(nbytes)
        # The waste that is allowed, less the waste that there is, comes on top of the request.
        base = nbytes - (self.live - self.requested)
        most, cap = base + int(WASTE * peak), SLACK * nbytes
        most = most if most < cap else cap
        if self.reserved + capacity > BUDGET * peak:
            tight, cap = base + int(TIGHT_WASTE * peak), TIGHT_SLACK * nbytes
            tight = tight if tight < cap else cap
            most = most if most > tight else tight
        least = capacity if capacity > TINY else TINY
        most = most if most > least else least
        closest = self._closest(nbytes)
        return most if most < closest else closest

    def new_capacity(self, nbytes: int) -> int:
        """Return the capacity of a new block for `nbytes`."""
        capacity = min(size_class(nbytes), self.largest)
        wasted = self.live - self.requested + capacity - nbytes
        is_affordable = wasted <= MOST_WASTE * max(self.peak_requested, self.requested + nbytes)
        return capacity if is_affordable and capacity <= self._closest(nbytes) else nbytes

    def _closest(self, nbytes: int) -> int:
        room = self.limit - self.live - nbytes
        return nbytes + room // ROOM_PER_WASTE if room > 0 else nbytes

    def is_piling_up(self, busy: Shelf, block: Block) -> bool:
        """Return whether a request should take `block` from `busy` instead of a new one."""
        # Buffers that were live together may well be pending together: that is no pile-up.
        let_go = self.peak_requested - self.requested
        allowance = (
            let_go + let_go // 4 + (LENT_RUN_AHEAD if block.lent else RUN_AHEAD) * block.capacity
        )
        return busy.nbytes > allowance or busy.count > MAX_BUSY_BLOCKS

    def note_miss(self, nbytes: int, capacity: int) -> int:
        """Record a miss, and return the reserved bytes to evict down to before growing."""
        if self._repeats.note_miss(nbytes, capacity, self.requested, self.allocations):
            return self.limit - capacity
        budget = int(BUDGET * max(self.peak_requested, self.requested + nbytes))
        return min(budget, self.limit) - capacity

    def evict(self, target: int, unused_since: float = math.inf) -> list[Block]:
        """Drop idle blocks until at most `target` bytes are reserved, and return them."""
        victims = []
        while self.reserved > target:
            stale = [b for b in self.idle.oldest_of_each_size() if b.released_at <= unused_since]
            if not stale:
                break
            # Weighing age by size spares small blocks, whose eviction buys nothing.
            victim = max(stale, key=lambda b: (self.allocations - b.released_at + 1) * b.capacity)
            self._repeats.note_eviction(victim.capacity, self.allocations)
            self.discard(victim)
            victims.append(victim)
        return victims

    def add(self, block: Block) -> None:
        """Enter a block that the driver has just made."""
        self.blocks[block] = None
        self.driver_allocations += 1
        self.reserved += block.capacity
        self.peak_reserved = max(self.peak_reserved, self.reserved)

    def discard(self, block: Block) -> None:
        """Strike out a block that has no owner."""
        if block.shelf is not None:
            block.shelf.remove(block)
        del self.blocks[block]
        self.driver_releases += 1
        self.reserved -= block.capacity

    def hand_out(self, block: Block, nbytes: int) -> None:
        if block.shelf is not None:
            block.shelf.remove(block)
        block.nbytes = nbytes
        self.allocations += 1
        self.owned_blocks += 1
        self.live += block.capacity
        self.requested = requested = self.requested + nbytes
        if requested > self.peak_requested:
            self.peak_requested = requested

    def take_back(self, block: Block) -> None:
        """End a block's ownership. The caller then shelves or discards it."""
        block.released_at = self.allocations
        self.owned_blocks -= 1
        self.live -= block.capacity
        self.requested -= block.nbytes

    def resize(self, block: Block, nbytes: int) -> None:
        """Change what an owned block's owner has asked for."""
        self.requested += nbytes - block.nbytes
        block.nbytes, block.quick_bytes = nbytes, 0
        self.peak_requested = max(self.peak_requested, self.requested)

    def recount(self) -> None:
        """Rebuild the totals from the blocks, after an update was cut short."""
        owned = [block for block in self.blocks if block.is_owned]
        self.owned_blocks = len(owned)
        self.requested = sum(block.nbytes for block in owned)
        self.live = sum(block.capacity for block in owned)
        self.reserved = sum(block.capacity for block in self.blocks)
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        self.driver_releases = self.driver_allocations - len(self.blocks)

    def serve_without_device(self, nbytes: int) -> Block | None:
        """Serve a request as a pool with nothing in flight does. None if it cannot fit.

        Give the block back with `take_back` and then `idle.add`.
        """
        if nbytes > self.largest or self.live + nbytes > self.limit:
            return None
        block = self.idle.best_fit(nbytes, self.largest_fit(nbytes))
        if block is None:
            block = Block(self.new_capacity(nbytes))
            self.evict(self.note_miss(nbytes, block.capacity))
            self.add(block)
        self.hand_out(block, nbytes)
        return block

    def shrink(self, block: Block) -> None:
        """Record that an owned block was replaced by one with no spare capacity."""
        waste = block.capacity - block.nbytes
        block.capacity = block.nbytes
        self.live -= waste
        self.reserved -= waste
        self.driver_allocations += 1
        self.driver_releases += 1
