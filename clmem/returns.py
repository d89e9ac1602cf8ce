"""Takes released blocks back, and keeps each on the shelf that says who may have it."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from .blocks import NO_BLOCK, Block, Lease, Shelf
from .ordering import is_in_use
from .timeline import Timeline

if TYPE_CHECKING:
    from .core import Core

_MAP_COUNT: Any = cl.mem_info.MAP_COUNT
# An allocation's drain looks again at no more than this many blocks that were still mapped.
_MAPPED_PER_DRAIN = 16


class Returns:
    """Every method needs the pool's lock."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._cache = core.cache
        # Busy blocks that go back to the driver when their commands end.
        self.doomed = Shelf()
        # Returned lent blocks that may be busy on several queues.
        self.lent_away = Shelf()
        # Blocks that unseen commands may be using, with no marker behind those commands yet.
        # A sole in-order queue orders the next owner by itself, so there they need none.
        self.unfenced: dict[Block, None] = {}
        self.sole_timeline: Timeline | None = None
        self.has_lent = False
        # Leases of dropped lent buffers whose memory is still mapped into the host.
        self.mapped: deque[Lease] = deque()
        self.is_holding = True

    def is_mapped(self, block: Block) -> bool:
        if self._core.traits.is_simulator:
            block.drop_unused_regions()
            return bool(block.regions or block.memory.reference_count > 1)
        if block.regions and any(part.get_info(_MAP_COUNT) for part in block.regions):
            return True
        return bool(block.memory.get_info(_MAP_COUNT))

    def drain(self, *, thorough: bool = False) -> None:
        """End the leases that were released or dropped since the last call."""
        inbox = self._core.inbox
        if self.mapped:
            for _ in range(len(self.mapped))[: None if thorough else _MAPPED_PER_DRAIN]:
                inbox.append(self.mapped.popleft())
        # Others append meanwhile, but only the lock's holder removes.
        leases = inbox[:]
        for lease in leases:
            block = lease.block
            if block is NO_BLOCK:
                continue
            if block.lent and self.is_mapped(block):
                self.mapped.append(lease)
            else:
                self.end(lease)
        del inbox[: len(leases)]

    def end(self, lease: Lease) -> None:
        block = lease.block
        if block.lease is lease:
            block.lease = None
        else:
            block.loans = tuple(loan for loan in block.loans if loan is not lease)
        lease.block = NO_BLOCK
        if block.lease is None and not block.loans and block.capacity:
            self._take_back(block)

    def _take_back(self, block: Block) -> None:
        core = self._core
        if block.lent:
            self._note_unseen_uses(block)
            if core.checker:
                core.checker.inspect_returned(block)
        self._cache.take_back(block)
        self.reshelve(block)
        for recorder in core.recorders:
            recorder.freed(block, self._cache.reserved)

    def _note_unseen_uses(self, block: Block) -> None:
        self.unfenced[block] = None
        block.regions = ()
        block.home = None if block.failure else self.sole_timeline

    def reshelve(self, block: Block) -> None:
        """Put an ownerless block where it belongs now."""
        unwanted = block.tainted or block.shelf is self.doomed or not self.is_holding
        shelf: Shelf | None
        if block not in self.unfenced and not is_in_use(block):
            if unwanted:
                self.discard(block)
                return
            shelf = self._cache.idle
        elif unwanted:
            shelf = self.doomed
        elif block.lent:
            sole = self.sole_timeline
            shelf = sole.ready if sole is not None and block.home is sole else self.lent_away
        elif block.home is not None and block.origin is block.home.away:
            shelf = block.home.ready
        else:
            shelf = block.origin
        if block.shelf is not shelf:
            if block.shelf is not None:
                block.shelf.remove(block)
            (shelf or self.lent_away).add(block)

    def discard(self, block: Block) -> None:
        self._cache.discard(block)
        self.unfenced.pop(block, None)
        self.destroy(block)

    def destroy(self, block: Block) -> None:
        """Have the memory of a block that is off the books released, outside the lock."""
        self._core.trash.append(block.memory)
        block.memory = block.home = None

    def fence(self, *, always: bool = False) -> None:
        """Put a marker on every known queue, behind the unseen uses of returned lent blocks."""
        if not (self.unfenced or always):
            return
        blocks = list(self.unfenced)
        tracker = self._core.tracker
        for timeline in tracker.timelines.values():
            tracker.fence(timeline, blocks)
        self.unfenced.clear()
        for block in blocks:
            if block.shelf is not None:
                self.reshelve(block)
        if not self._core.traits.is_simulator:
            tracker.flush()

    def hold_back(self, timelines: list[Timeline], blocks: list[Block]) -> None:
        """Make whatever comes next on these queues wait for the blocks' uses so far."""
        for timeline in timelines:
            if timeline.last_marker is None:
                self._core.tracker.hold_back(timeline, blocks)

    def note_queues(self) -> None:
        """Call when the set of known queues has changed."""
        first, *others = self._core.tracker.timelines.values()
        self.sole_timeline = first if first.in_order and not others else None
        if self.sole_timeline is None:
            self.fence()

    def repair(self) -> None:
        """Rebuild the shelves and the books from the blocks, after an update was cut short."""
        cache, core = self._cache, self._core
        shelves = {cache.idle, self.doomed, self.lent_away}
        for timeline in core.tracker.timelines.values():
            shelves |= {timeline.ready, timeline.away}
        doomed = set(self.doomed)
        for block in cache.blocks:
            shelves.add(block.origin or self.doomed)
            if block.lease is not None and block.lease.block is not block:
                block.lease = None
            if block.lent and block.shelf is None and not block.is_owned:
                self._note_unseen_uses(block)
            block.shelf = None
            for lease in (block.lease, *block.loans):
                if lease is not None and lease() is None:
                    core.inbox.append(lease)
        for shelf in shelves:
            shelf.clear()
        cache.recount()
        for block in list(cache.blocks):
            if not block.is_owned:
                if block in doomed:
                    self.doomed.add(block)
                self.reshelve(block)
