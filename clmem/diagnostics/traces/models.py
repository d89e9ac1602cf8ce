"""Pools that only keep the books, for replaying a trace with no device."""

from __future__ import annotations

from collections import Counter
from typing import Protocol

from ...engine import Block, Cache

# So far above any sum of sizes that a pool never feels it.
UNLIMITED = 1 << 128
# The leading_bits_in_bin_id of a MemoryPool that was given none.
PYOPENCL_LEADING_BITS = 4


class Model(Protocol):
    """A pool's books. Sizes are above zero, and ids are unique among live buffers."""

    @property
    def reserved(self) -> int: ...

    @property
    def driver_allocations(self) -> int: ...

    def allocate(self, number: int, nbytes: int) -> bool:
        """Return whether the request fitted."""

    def free(self, number: int, nbytes: int) -> None: ...


class ClmemModel:
    """clmem's own policy, with every command finished by the time of each free."""

    def __init__(self, limit: int = UNLIMITED) -> None:
        self.cache = Cache(limit, limit)
        self._blocks: dict[int, Block] = {}
        # Live blocks with spare capacity, most wasteful last, as they were when last sorted.
        self._wasteful: list[tuple[int, Block]] = []

    @property
    def reserved(self) -> int:
        return self.cache.reserved

    @property
    def driver_allocations(self) -> int:
        return self.cache.driver_allocations

    def allocate(self, number: int, nbytes: int) -> bool:
        cache = self.cache
        block = cache.serve_without_device(nbytes)
        if block is None and cache.requested + nbytes <= cache.limit:
            self._squeeze(nbytes)
            block = cache.serve_without_device(nbytes)
        if block is not None:
            self._blocks[number] = block
        return block is not None

    def free(self, number: int, nbytes: int) -> None:
        self.cache.release_without_device(self._blocks.pop(number))

    def _squeeze(self, nbytes: int) -> None:
        """Make room as the pool does, by moving live buffers into blocks that fit exactly."""
        cache = self.cache
        cache.evict(0)
        while cache.live + nbytes > cache.limit:
            if not self._wasteful:
                wasteful = [item for item in self._blocks.items() if _waste(item) > 0]
                self._wasteful = sorted(wasteful, key=_waste)
            number, block = self._wasteful.pop()
            if self._blocks.get(number) is block and block.capacity > block.nbytes:
                cache.refit_without_device(block)


def _waste(item: tuple[int, Block]) -> int:
    return item[1].capacity - item[1].nbytes


class PyopenclModel:
    """``pyopencl.tools.MemoryPool``, on a device that has `limit` bytes."""

    def __init__(self, limit: int = UNLIMITED, leading_bits: int = PYOPENCL_LEADING_BITS) -> None:
        self.reserved = 0
        self.driver_allocations = 0
        self._limit = limit
        self._leading_bits = leading_bits
        # How many free blocks there are of each capacity.
        self._held: Counter[int] = Counter()

    def capacity(self, nbytes: int) -> int:
        """Return the largest size in the bin of `nbytes`, which its blocks all have."""
        return nbytes | ((1 << max(0, nbytes.bit_length() - 1 - self._leading_bits)) - 1)

    def allocate(self, number: int, nbytes: int) -> bool:
        capacity = self.capacity(nbytes)
        if capacity in self._held:
            self._take(capacity)
            return True
        # Each time the driver refuses, the pool frees its largest held block and asks again.
        while self.reserved + capacity > self._limit:
            if not self._held:
                return False
            largest = max(self._held)
            self._take(largest)
            self.reserved -= largest
        self.reserved += capacity
        self.driver_allocations += 1
        return True

    def free(self, number: int, nbytes: int) -> None:
        self._held[self.capacity(nbytes)] += 1

    def _take(self, capacity: int) -> None:
        self._held[capacity] -= 1
        if not self._held[capacity]:
            del self._held[capacity]
