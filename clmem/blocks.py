"""Blocks, and the shelves on which free ones wait. Nothing here calls OpenCL."""

from __future__ import annotations

import weakref
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .timeline import Command, Timeline


class Block:
    """One whole driver allocation. The pool's lock guards every field."""

    __slots__ = (
        "capacity", "failure", "home", "inherited", "kind", "lease", "lent", "loans", "memory",
        "nbytes", "notes", "origin", "quick_bytes", "reader", "readers", "regions", "released_at",
        "shelf", "stamp", "start", "tainted", "writer",
    )  # fmt: skip

    def __init__(self, capacity: int, memory: Any = None, kind: Hashable = None) -> None:
        self.capacity = capacity
        self.memory = memory
        # Stands for `memory` where that must not be kept alive. Replaced when it is.
        self.stamp = object()
        # None for a plain buffer. An image serves only requests of an equal kind.
        self.kind = kind
        # Where the contents begin: past the front guard in check mode, else 0.
        self.start = 0

        # The owner, and the arrays that have borrowed the block from it.
        self.lease: Lease | None = None
        self.loans: tuple[Lease, ...] = ()
        self.nbytes = 0
        # Code outside clmem has had the memory since the block was handed out.
        self.lent = False
        # Sub-regions that it made, each of which may be mapped without the block showing it.
        self.regions: tuple[Any, ...] = ()
        # A request of just this size may take the block straight from the inbox; none if 0.
        # It is negative for a lent buffer, so that one comparison also matches the kind.
        self.quick_bytes = 0
        # What check mode knows about the owner.
        self.notes: Any = None

        self.shelf: Shelf | None = None
        # The shelf to wait on if the block comes back busy away from the queue it was meant for.
        self.origin: Shelf | None = None
        self.released_at = 0

        # Uses. They outlive owners: that is what orders a new owner after the old one.
        self.writer: Command | None = None
        self.reader: Command | None = None
        # Other readers, which `reader`, the newest, does not stand for.
        self.readers: dict[Command | Timeline, Command] = {}
        # An in-order queue on which a new command follows every use with no wait list.
        self.home: Timeline | None = None
        # The last writer when the block was handed out. Its failure is no loss to this owner.
        self.inherited: Command | None = None
        # A failed command used the block, so it is never recycled.
        self.tainted = False
        # Why the contents are worthless, if they are.
        self.failure: str | None = None

    @property
    def is_owned(self) -> bool:
        return self.lease is not None or bool(self.loans)

    def drop_unused_regions(self) -> None:
        """Call before making a sub-buffer: NVIDIA crashes if overlapping ones are held together."""
        if self.regions:
            self.regions = tuple(part for part in self.regions if part.reference_count > 1)


class Lease(weakref.ref[Any]):
    """An owner's claim on a block, and a weak reference to that owner.

    Its callback is the inbox's own ``append``. So a dropped owner returns its block with no
    lock, no driver call and no Python code, in which a Ctrl-C would be swallowed. A lease may
    reach the inbox more than once; it ends once, under the lock, when `block` becomes NO_BLOCK.
    """

    __slots__ = ("block",)
    block: Block


# What dead handles hold. It has no home, so that no fast path accepts it.
NO_BLOCK = Block(0)
NO_LEASE = Lease(Block)
NO_LEASE.block = NO_BLOCK


class Shelf:
    """Free blocks that are alike in who may take them, searchable by best fit."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.count = 0
        # Keyed by capacity, or by kind for images. No bin is empty. Oldest block first.
        self._bins: dict[Hashable, OrderedDict[Block, None]] = {}
        self._capacities: list[int] = []

    def __iter__(self) -> Iterator[Block]:
        return iter([block for blocks in self._bins.values() for block in blocks])

    def add(self, block: Block) -> None:
        key = block.kind or block.capacity
        blocks = self._bins.get(key)
        if blocks is None:
            blocks = self._bins[key] = OrderedDict()
            if block.kind is None:
                insort(self._capacities, block.capacity)
        blocks[block] = None
        block.shelf = self
        self.nbytes += block.capacity
        self.count += 1

    def remove(self, block: Block) -> None:
        key = block.kind or block.capacity
        blocks = self._bins[key]
        del blocks[block]
        if not blocks:
            del self._bins[key]
            if block.kind is None:
                self._capacities.remove(block.capacity)
        block.shelf = None
        self.nbytes -= block.capacity
        self.count -= 1

    def clear(self) -> None:
        self._bins.clear()
        self._capacities.clear()
        self.nbytes = self.count = 0

    def best_fit(
        self, least: int, most: int, kind: Hashable = None, *, oldest: bool = False
    ) -> Block | None:
        """Return the smallest block of `least` to `most` bytes, and leave it on the shelf."""
        if kind is None:
            capacities = self._capacities
            index = bisect_left(capacities, least)
            if index == len(capacities) or capacities[index] > most:
                return None
            blocks = self._bins[capacities[index]]
        elif kind in self._bins:
            blocks = self._bins[kind]
        else:
            return None
        return next(iter(blocks) if oldest else reversed(blocks))

    def oldest_of_each_size(self) -> list[Block]:
        return [next(iter(blocks)) for blocks in self._bins.values()]
