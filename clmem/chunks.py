"""The pinned, permanently mapped chunks, and how they grow."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from . import process
from .driver import status_of
from .extents import FreeRanges, gaps
from .parcels import Parcel
from .sizes import round_up, size_class
from .waiting import poll

Chunk = NDArray[np.uint8]

# Pinning costs a millisecond however little is pinned, and then about a millisecond per MiB.
_FIRST_CHUNK = 2 << 20
_LARGEST_STEP = 1 << 30
# The high bits of an address number its chunk.
_OFFSET_BITS = 48


def pin(context: cl.Context, queue: cl.CommandQueue, size: int) -> Chunk:
    """Return a new chunk. It holds its mapping, and that the memory, while any view lives."""
    with process.slow_driver_call():
        memory = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        try:
            mapped: Any = cl.enqueue_map_buffer(
                queue, memory, access, 0, (size,), np.dtype("u1"), is_blocking=False
            )
            queue.flush()
        except BaseException:
            queue.flush()  # Or a lazy driver would hold the memory for a command that never starts.
            raise
        # Even a private queue may have to wait for the device, and Ctrl-C must get through.
        poll(lambda: status_of(mapped[1]) <= 0)
        mapped[1].wait()
    chunk: Chunk = mapped[0]
    process.strays[id(chunk)] = chunk
    return chunk


class Chunks:
    """A heap's chunks and their free ranges. Every method needs the pool's lock."""

    def __init__(self, limit: int, largest: int, alignment: int, trash: list[object]) -> None:
        self.limit = limit
        self.largest = min(limit, largest)
        self._alignment = max(64, alignment)
        self._trash = trash
        self._by_base: dict[int, Chunk] = {}
        self._numbers = itertools.count(1)
        self._free = FreeRanges()
        self.reserved = self.peak = self.pinned = 0

    @property
    def unpinned(self) -> int:
        return self.pinned - len(self._by_base)

    def add(self, chunk: Chunk) -> None:
        base = next(self._numbers) << _OFFSET_BITS
        self.pinned += 1
        self._by_base[base] = chunk
        self.reserved += len(chunk)
        self.peak = max(self.peak, self.reserved)
        self._free.give(base, len(chunk))

    def carve(self, nbytes: int) -> Parcel | None:
        # Only the end of a chunk can fall short of the rounding, so every start is aligned.
        cut = self._free.take(nbytes, round_up(nbytes, self._alignment))
        if cut is None:
            return None
        address, size = cut
        offset = address % (1 << _OFFSET_BITS)
        return Parcel(address, self._by_base[address - offset][offset : offset + size], nbytes)

    def merge(self, parcel: Parcel) -> None:
        self._free.give(parcel.address, parcel.size)

    def make_room(self, nbytes: int, exact: bool) -> int | None:
        """Return the size of the next chunk, after unpinning what is in its way."""
        room = min(self._room(self._free), self.largest)
        if nbytes > room:
            return None
        least = min(round_up(nbytes, self._alignment), room)
        # A chunk with one array left in it cannot be unpinned, so none takes much of the limit.
        step = min(max(self.reserved, _FIRST_CHUNK), _LARGEST_STEP, self.limit // 4)
        size = least if exact else max(min(step, room) // least, 1) * least
        if size == least and not exact and 16 * least < room:
            size = round_up(size_class(least), self._alignment)
        self.unpin(0 if exact else self.limit - size)
        return size

    def unpin(self, target: int) -> None:
        """Give empty chunks back until at most `target` bytes are reserved."""
        for base in self._empty(self._free):
            if self.reserved > target:
                self.reserved -= self._free.remove(base)
                self._trash.append(self._by_base.pop(base))

    def would_fit(self, nbytes: int, taken: Iterable[Parcel]) -> bool:
        """Return whether there would be room if only these parcels were taken."""
        free = self._free_around(taken)
        return nbytes <= self._room(free) or free.take(nbytes, nbytes) is not None

    def rebuild(self, taken: Iterable[Parcel]) -> None:
        self._free = self._free_around(taken)
        self.reserved = sum(map(len, self._by_base.values()))
        self.peak = max(self.peak, self.reserved)

    def abandon(self) -> None:
        """Let go of all chunks. Arrays and transfers hold those that they use."""
        self._trash.append(self._by_base)
        self._by_base = {}

    def _empty(self, free: FreeRanges) -> list[int]:
        return [base for base, chunk in self._by_base.items() if free.size_from(base) == len(chunk)]

    def _room(self, free: FreeRanges) -> int:
        empty = sum(len(self._by_base[base]) for base in self._empty(free))
        return self.limit - self.reserved + empty

    def _free_around(self, parcels: Iterable[Parcel]) -> FreeRanges:
        taken: dict[int, list[tuple[int, int]]] = {base: [] for base in self._by_base}
        for parcel in parcels:
            base = parcel.address >> _OFFSET_BITS << _OFFSET_BITS
            taken[base].append((parcel.address, parcel.size))
        free = FreeRanges()
        for base, chunk in self._by_base.items():
            for start, size in gaps(base, len(chunk), taken[base]):
                free.give(start, size)
        return free
