"""Hands out parcels of pinned memory, and takes them back once nothing uses them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import pyopencl as cl

from .chunks import Chunk, Chunks, pin
from .parcels import Claim, Owner, Parcel, PendingParcels, Role
from .stats import Stats

if TYPE_CHECKING:
    from .core import Core

_RECENT = 4
# After the driver has refused to pin, transfers don't ask it again for this long.
_REFUSAL_SECONDS = 1.0


class Heap:
    """The pool's lock guards every field. Methods that need it held say so."""

    def __init__(self, core: Core, limit: int) -> None:
        self._core = core
        largest, alignment = core.device.max_mem_alloc_size, core.traits.alignment
        self._chunks = Chunks(limit, largest, alignment, core.trash)
        self.limit, self.largest = limit, self._chunks.largest
        self._inbox: list[Claim] = []
        # Every parcel that is not free. The claim is None once the owner is gone.
        self._parcels: dict[Parcel, Claim | None] = {}
        self._pending = PendingParcels()
        # Pinning is slow, so it happens outside the pool's lock, by one thread at a time.
        self._pinning = threading.RLock()
        # What an unfinished trim may keep.
        self._keep: int | None = None
        self.refusal: str | None = None
        self._refused_at = 0.0

        self._requested = self._live = self.pending = self._allocations = 0

    @property
    def is_trimming(self) -> bool:
        return self._keep is not None

    def stats(self) -> Stats:
        """Needs the lock."""
        return Stats(
            requested_bytes=self._requested,
            live_bytes=self._live,
            pending_bytes=self.pending,
            idle_bytes=self._chunks.reserved - self._live - self.pending,
            reserved_bytes=self._chunks.reserved,
            peak_reserved_bytes=self._chunks.peak,
            allocations=self._allocations,
            driver_allocations=self._chunks.pinned,
            driver_releases=self._chunks.unpinned,
        )

    def allocate(
        self, nbytes: int, *, insist: bool = False, role: int = Role.ARRAY
    ) -> Owner | None:
        """Return the owner of `nbytes` of pinned memory, or None if that cannot be had now."""
        core = self._core
        if self._inbox:
            # A loop asks for what it has just dropped, which needs no merging and splitting.
            # Staging gets its own memory back: that is still in the processor's cache, and
            # filling it takes half the time.
            # With room to spare, a transfer whose size drifts may take up to twice what it needs.
            most = nbytes if insist or 32 * nbytes > self.largest else 2 * nbytes
            with core.enter():
                for claim in self._inbox[:_RECENT]:
                    parcel = claim.parcel
                    if (
                        (parcel.nbytes == nbytes or nbytes <= parcel.size <= most)
                        and parcel.role == role
                        and self._parcels.get(parcel) is claim
                        and not (parcel.transfers and parcel.is_in_use())
                    ):
                        if parcel.nbytes != nbytes:
                            self._requested += nbytes - parcel.nbytes
                            parcel.nbytes, parcel.memory = nbytes, parcel.whole[:nbytes]
                        owner = self._hand_out(parcel)
                        self._inbox.remove(claim)
                        return owner
        return self._allocate_anew(nbytes, insist, role)

    def _allocate_anew(self, nbytes: int, insist: bool, role: int) -> Owner | None:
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
            owner.parcel.role = role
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

    def catch_up(self, *, thorough: bool = False, spare: int = 0) -> None:
        """Free the parcels that nothing uses any more. Needs the lock."""
        pending = self._pending
        if pending.by_timeline:
            for parcel in pending.take_unused(thorough=thorough):
                self._release(parcel)
        inbox = self._inbox
        while len(inbox) > spare:
            claim = inbox.pop(len(inbox) - spare - 1)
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
            self._chunks.unpin(self._live + self._keep)
            if not pending.by_timeline:
                self._keep = None

    def _release(self, parcel: Parcel) -> None:
        del self._parcels[parcel]
        self.pending -= parcel.size
        self._chunks.merge(parcel)

    def _carve(self, nbytes: int) -> Owner | None:
        if self._core.is_closed:
            self._core.check_open()
        # The last few dropped parcels stay whole while there is room, for `allocate` to find.
        if len(self._inbox) > _RECENT or self._pending.by_timeline:
            self.catch_up(spare=_RECENT - 1)
        parcel = self._chunks.carve(nbytes)
        if parcel is None:
            return None
        self._live += parcel.size
        self._requested += nbytes
        return self._hand_out(parcel)

    def _hand_out(self, parcel: Parcel) -> Owner:
        owner = Owner(parcel)
        claim = Claim(owner, self._inbox.append)
        claim.parcel = parcel
        self._parcels[parcel] = claim
        self._allocations += 1
        return owner

    def _grow(self, nbytes: int) -> Owner | None:
        core = self._core
        # Demand is back, so an unfinished trim would only unpin what is needed.
        self.refusal = self._keep = None
        for exact in (False, True):
            size = core.locked(self._chunks.make_room, nbytes, exact)
            if size is None:
                return None
            try:
                chunk = pin(core.context, core.locked(core.own_queue), size)
            except cl.Error as error:
                self.refusal = str(error)
            else:
                self.refusal = None
                return core.locked(self._add_chunk, chunk, nbytes)
        self._refused_at = time.monotonic()
        return None

    def _add_chunk(self, chunk: Chunk, nbytes: int) -> Owner | None:
        self._core.check_open()
        # A finalizer may have pinned more while this thread was pinning.
        if self._chunks.reserved + len(chunk) <= self.limit:
            self._chunks.add(chunk)
        return self._carve(nbytes)

    def trim(self, keep: int) -> None:
        def start() -> None:
            self._keep = keep
            self.catch_up(thorough=True)
            self._core.watch()

        self.refresh()
        self._core.locked(start)
        self._core.locked(self._core.flush_own_queue)

    def pending_would_make_room(self, nbytes: int) -> bool:
        """Needs the lock."""
        parcels = self._parcels
        held = [parcel for parcel, claim in parcels.items() if claim and parcel.role == Role.ARRAY]
        return len(held) < len(parcels) and self._chunks.would_fit(nbytes, held)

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
        self._chunks.rebuild(self._parcels)

    def close(self) -> None:
        """Needs the lock."""
        self._core.trash.append(list(self._parcels))
        self._parcels, self._keep = {}, None
        self._chunks.abandon()
        self._inbox.clear()
        self.repair()
