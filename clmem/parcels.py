"""Pieces of pinned chunks, and the NumPy arrays that own them."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .timeline import Command, Timeline

_LOOKAHEAD = 8


class Role:
    """What a parcel is for. Only an array is the user's to hold; the others end with a call."""

    ARRAY, UPLOAD, DOWNLOAD = range(3)


class Parcel:
    """A range of a pinned chunk. It is free once its owner is gone and its transfers have ended."""

    __slots__ = ("address", "interface", "memory", "nbytes", "role", "size", "transfers", "whole")

    def __init__(self, address: int, whole: NDArray[np.uint8], nbytes: int) -> None:
        self.address = address
        self.size = len(whole)
        self.whole = whole
        self.interface = whole.__array_interface__
        # The bytes asked for. Unlike the user's array, this view does not keep the owner alive.
        self.memory = whole[:nbytes]
        self.nbytes = nbytes
        self.role = Role.ARRAY
        # Commands of any pool. Appended to only while the owner lives, so no lock guards this.
        self.transfers: list[Command] = []

    def add_transfer(self, command: Command) -> None:
        transfers = self.transfers
        transfers.append(command)
        # Other threads may append meanwhile; removing by value cannot lose their entries.
        try:
            while (oldest := transfers[0]).event is None:
                transfers.remove(oldest)
        except (IndexError, ValueError):
            pass

    def is_in_use(self) -> bool:
        """Call only once the owner is gone."""
        transfers = self.transfers
        while transfers and transfers[-1].event is None:
            transfers.pop()
        return bool(transfers)

    def bytes_of(self, array: NDArray[Any]) -> NDArray[np.uint8]:
        """Return the part of `memory` that a contiguous view of the owner covers."""
        if array.nbytes == self.nbytes:
            return self.memory
        start = array.__array_interface__["data"][0] - self.interface["data"][0]
        return self.memory[start : start + array.nbytes]


class PendingParcels:
    """Ownerless parcels that transfers still use, by the queue of the newest such transfer."""

    def __init__(self) -> None:
        self.by_timeline: dict[Timeline, deque[Parcel]] = {}

    def add(self, parcel: Parcel) -> None:
        self.by_timeline.setdefault(parcel.transfers[-1].timeline, deque()).append(parcel)

    def take_unused(self, *, thorough: bool) -> Iterator[Parcel]:
        """Remove and yield those that have come free. Unless `thorough`, give up early."""
        for timeline, parcels in list(self.by_timeline.items()):
            misses = 0
            for _ in range(len(parcels)):
                parcel = parcels.popleft()
                if not parcel.is_in_use():
                    yield parcel
                    continue
                self.add(parcel)
                misses += 1
                if misses == _LOOKAHEAD and not thorough:
                    break
            if not parcels:
                del self.by_timeline[timeline]


class Owner:
    """The end of every view's ``base`` chain. NumPy would skip an array in this place."""

    __slots__ = ("__array_interface__", "__weakref__", "parcel")

    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel
        self.__array_interface__ = parcel.interface


class Claim(weakref.ref[Owner]):
    """Reaches the heap's inbox when its owner is dropped, as a `Lease` does the pool's."""

    __slots__ = ("parcel",)
    parcel: Parcel


def parcel_of(array: NDArray[Any]) -> Parcel | None:
    """Return the parcel that `array` is a view of, if it is pinned by any pool."""
    base: Any = array.base
    while base is not None:
        if type(base) is Owner:
            return base.parcel
        base = base.obj if type(base) is memoryview else getattr(base, "base", None)
    return None
