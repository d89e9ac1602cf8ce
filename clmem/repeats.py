"""Tells a loop that repeats its sizes from sizes that drift.

Eviction keeps drifting sizes from stranding memory, but in a loop it only causes the next
round's misses. A miss that eviction has caused before is the sign of a loop.
"""

from __future__ import annotations

from typing import Any

_REMEMBERED = 4096
# One size missing again this often is a loop too, even if what is live around it changes.
_REGRETS = 2
# Eviction rests for this many rounds of a loop, so that the rest of it can settle.
_ROUNDS_OF_REST = 2


class Repeats:
    """Remembers recent misses. Time is counted in allocations."""

    def __init__(self) -> None:
        self._situation_missed_at: dict[tuple[int, int], int] = {}
        self._size_missed_at: dict[int, int] = {}
        self._regrets: dict[int, int] = {}
        self._evicted_at: dict[int, int] = {}
        self._looping_until = -1

    def note_eviction(self, capacity: int, now: int) -> None:
        _remember(self._evicted_at, capacity, now)

    def note_miss(self, nbytes: int, capacity: int, live_bytes: int, now: int) -> bool:
        """Record a miss, and return whether it is part of a loop."""
        evicted_at = self._evicted_at.get(capacity, -1)
        before = self._situation_missed_at.get((nbytes, live_bytes), now)
        if before < evicted_at:
            rest = _ROUNDS_OF_REST * (now - before)
            self._looping_until = max(self._looping_until, now + rest)
        if self._size_missed_at.get(nbytes, now) < evicted_at:
            _remember(self._regrets, nbytes, self._regrets.get(nbytes, 0) + 1)
        _remember(self._situation_missed_at, (nbytes, live_bytes), now)
        _remember(self._size_missed_at, nbytes, now)
        return now <= self._looping_until or self._regrets.get(nbytes, 0) >= _REGRETS


def _remember(table: dict[Any, int], key: object, value: int) -> None:
    table[key] = value
    if len(table) > _REMEMBERED:
        # Thinning, unlike dropping the oldest, keeps a sample of a loop of any length.
        for thinned in list(table)[1::2]:
            del table[thinned]
