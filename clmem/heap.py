"""Pinned host memory: big, permanently mapped chunks, carved into parcels."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from . import process
from .extents import FreeRanges, gaps
from .parcels import Claim, Owner, Parcel, PendingParcels
from .sizes import round_up, size_class
from .stats import Stats

if TYPE_CHECKING:
    from .core import Core

# Pinning costs a millisecond however little is pinned, and then about a millisecond per MiB.
_FIRST_CHUNK = 2 << 20
_LARGEST_STEP = 1 << 30
# The high bits of an address number its chunk.
_OFFSET_BITS = 48
_RECENT = 4
# After the driver has refused to pin, transfers don't ask it again for this long.
_REFUSAL_SECONDS = 1.0


class Heap:
    """The pool's lock guards every field. Methods that need it held say so."""

    def __init__(self, core: Core, limit: int) -> None:
        self._core = core
        self.limit = limit
        self.largest = min(limit, core.device.max_mem_alloc_size)
        self._alignment = max(64, core.traits.alignment)
        self._inbox: list[Claim] = []
        self._chunks: dict[int, NDArray[np.uint8]] = {}
        self._chunk_numbers = itertools.count(1)
        self._free = FreeRanges()
        # Every parcel that is not free. The claim is None once the owner is gone.
        self._parcels: dict[Parcel, Claim | None] = {}
        self._pending = PendingParcels()
        # Pinning is slow, so it happens outside the pool's lock, by one thread at a time.
        self._pinning = threading.RLock()
        # What an unfinished trim may keep.
        self._keep: int | None = None
        self.refusal: str | None = None
        self._refused_at = 0.0

        self._requested = self._live = self.pending = self._reserved = self._peak = 0
        self._allocations = self._driver_allocations = 0

    @property
    def is_trimming(self) -> bool:
        return self._keep is not None

    def stats(self) -> Stats:
        """Needs the lock."""
        return Stats(
            requested_bytes=self._requested,
            live_bytes=self._live,
            pending_bytes=self.pending,
            idle_bytes=self._reserved - self._live - self.pending,
            reserved_bytes=self._reserved,
            peak_reserved_bytes=self._peak,
            allocations=self._allocations,
            driver_allocations=self._driver_allocations,
            driver_releases=self._driver_allocations - len(self._chunks),
        )

    def allocate(self, nbytes: int, *, insist: bool = False, stages: bool = False) -> Owner | None:
        """Return the owner of `nbytes` of pinned memory, or None if that cannot be had now."""
        core = self._core
        if self._inbox and self._keep is None:
            # A loop asks for what it has just dropped, which needs no merging and splitting.
            # Staging gets its own memory back: that is still in the processor's cache, and
            # filling it takes half the time.
            with core.enter():
                for claim in self._inbox[:_RECENT]:
                    parcel = claim.parcel
                    if (
                        parcel.nbytes == nbytes
                        and parcel.stages is stages
                        and self._parcels.get(parcel) is claim
                        and not (parcel.transfers and parcel.is_in_use())
                    ):
                        owner = self._hand_out(parcel)
                        self._inbox.remove(claim)
                        return owner
        return self._allocate_anew(nbytes, insist, stages)

    def _allocate_anew(self, nbytes: int, insist: bool, stages: bool) -> Owner | None:
        core = self._core
        owner = core.locked(self._carve, nbytes)
        if owner is None and nbytes <= self.largest:
            self.refresh()
            with self._pinning:
                owner = core.locked(self._carve, nbytes)
                may_ask = insist or time.monotonic() - self._refused_at > _REFUSAL_SECONDS
                if owner is None and may_ask:
                    owner = self._grow(nbytes)
        if owner is not None:
            owner.parcel.stages = stages
        return owner

    def refresh(self, *, thorough: bool = False) -> None:
        """Learn which transfers have ended, in whichever pool."""

        def refreshers() -> set[Callable[[], None]]:
            self.catch_up(thorough=thorough)
            return {timeline.refresh for timeline in self._pending.by_timeline}

        if others := self._core.locked(refreshers):
            for refresh in others:
                refresh()
            self._core.locked(refreshers)

    def catch_up(self, *, thorough: bool = False) -> None:
        """Free the parcels that nothing uses any more. Needs the lock."""
        pending = self._pending
        if pending.by_timeline:
            for parcel in pending.take_unused(thorough=thorough):
                self._release(parcel)
        while self._inbox:
            claim = self._inbox.pop()
            parcel = claim.parcel
            if self._parcels.get(parcel) is not claim:  # `repair` has seen to it.
                continue
            self._parcels[parcel] = None
            self._live -= parcel.size
            self._requested -= parcel.nbytes
            self.pending += parcel.size
            if parcel.is_in_use():
                pending.add(parcel)
            else:
                self._release(parcel)
        if self._keep is not None:
            self._unpin(self._live + self._keep)
            if not pending.by_timeline:
                self._keep = None

    def _release(self, parcel: Parcel) -> None:
        del self._parcels[parcel]
        self.pending -= parcel.size
        self._free.give(parcel.address, parcel.size)

    def _carve(self, nbytes: int) -> Owner | None:
        if self._core.is_closed:
            self._core.check_open()
        self._keep = None
        self.catch_up()
        # Only the end of a chunk can fall short of the rounding, so every start is aligned.
        cut = self._free.take(nbytes, round_up(nbytes, self._alignment))
        if cut is None:
            return None
        address, size = cut
        offset = address % (1 << _OFFSET_BITS)
        memory = self._chunks[address - offset][offset : offset + nbytes]
        self._live += size
        self._requested += nbytes
        return self._hand_out(Parcel(address, size, memory))

    def _hand_out(self, parcel: Parcel) -> Owner:
        owner = Owner(parcel)
        claim = Claim(owner, self._inbox.append)
        claim.parcel = parcel
        self._parcels[parcel] = claim
        self._allocations += 1
        return owner

    def _grow(self, nbytes: int) -> Owner | None:
        core = self._core
        self.refusal = None
        for exact in (False, True):
            size = core.locked(self._make_room, nbytes, exact)
            if size is None:
                return None
            try:
                chunk = self._pin(size)
            except cl.Error as error:
                self.refusal = str(error)
            else:
                self.refusal = None
                return core.locked(self._add_chunk, chunk, nbytes)
        self._refused_at = time.monotonic()
        return None

    def _make_room(self, nbytes: int, exact: bool) -> int | None:
        """Return the size of the next chunk, after unpinning what is in its way."""
        in_use = self._reserved - sum(len(self._chunks[base]) for base in self._empty_chunks())
        room = min(self.limit - in_use, self.largest)
        if nbytes > room:
            return None
        least = min(round_up(nbytes, self._alignment), room)
        # A chunk with one array left in it cannot be unpinned, so none takes much of the limit.
        step = min(max(self._reserved, _FIRST_CHUNK), _LARGEST_STEP, self.limit // 4)
        size = least if exact else max(step // least, 1) * least
        if size == least and not exact and 16 * least < room:
            size = round_up(size_class(least), self._alignment)
        size = min(size, room // least * least)
        self._unpin(0 if exact else self.limit - size)
        return size

    def _pin(self, size: int) -> NDArray[np.uint8]:
        core = self._core
        queue = core.locked(core.own_queue)
        with process.slow_driver_call():
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
            memory = cl.Buffer(core.context, flags, size)
            access: Any = cl.map_flags.READ | cl.map_flags.WRITE
            mapped: Any = cl.enqueue_map_buffer(queue, memory, access, 0, (size,), np.dtype("u1"))
        # The array holds the mapping, and the mapping the memory, for as long as any view lives.
        chunk: NDArray[np.uint8] = mapped[0]
        process.strays[id(chunk)] = chunk
        return chunk

    def _add_chunk(self, chunk: NDArray[np.uint8], nbytes: int) -> Owner | None:
        self._core.check_open()
        base = next(self._chunk_numbers) << _OFFSET_BITS
        self._driver_allocations += 1
        self._chunks[base] = chunk
        self._reserved += len(chunk)
        self._peak = max(self._peak, self._reserved)
        self._free.give(base, len(chunk))
        return self._carve(nbytes)

    def _empty_chunks(self) -> list[int]:
        return [
            base for base, chunk in self._chunks.items() if self._free.size_from(base) == len(chunk)
        ]

    def _unpin(self, target: int) -> None:
        for base in self._empty_chunks():
            if self._reserved > target:
                self._reserved -= self._free.remove(base)
                self._core.trash.append(self._chunks.pop(base))

    def trim(self, keep: int) -> None:
        def start() -> None:
            self._keep = keep
            self.catch_up(thorough=True)
            self._core.watch()

        self.refresh()
        self._core.locked(start)

    def pending_would_make_room(self, nbytes: int) -> bool:
        """Needs the lock."""
        live = self._free_around([parcel for parcel, claim in self._parcels.items() if claim])
        empty = sum(len(c) for base, c in self._chunks.items() if live.size_from(base) == len(c))
        fits = (
            live.take(nbytes, nbytes) is not None or self._reserved - empty + nbytes <= self.limit
        )
        return bool(self.pending) and fits

    def _free_around(self, parcels: list[Parcel]) -> FreeRanges:
        taken: dict[int, list[tuple[int, int]]] = {base: [] for base in self._chunks}
        for parcel in parcels:
            base = parcel.address >> _OFFSET_BITS << _OFFSET_BITS
            taken[base].append((parcel.address, parcel.size))
        free = FreeRanges()
        for base, chunk in self._chunks.items():
            for start, size in gaps(base, len(chunk), taken[base]):
                free.give(start, size)
        return free

    def repair(self) -> None:
        """Rebuild all else from the chunks and parcels, after an update was cut short."""
        self._pending = PendingParcels()
        self._requested = self._live = self.pending = 0
        for parcel, claim in list(self._parcels.items()):
            if claim is not None and claim() is not None:
                self._requested += parcel.nbytes
                self._live += parcel.size
            elif parcel.is_in_use():
                self._parcels[parcel] = None
                self._pending.add(parcel)
                self.pending += parcel.size
            else:
                del self._parcels[parcel]
        self._free = self._free_around(list(self._parcels))
        self._reserved = sum(map(len, self._chunks.values()))
        self._peak = max(self._peak, self._reserved)

    def close(self) -> None:
        """Let go of the chunks. Arrays and transfers hold those that they use. Needs the lock."""
        self._core.trash.append((self._chunks, list(self._parcels)))
        self._chunks, self._parcels, self._keep = {}, {}, None
        self._inbox.clear()
        self.repair()
