"""Tells a loop that repeats its sizes from sizes that drift, or recur by chance.

Eviction keeps drifting sizes from stranding memory, but in a loop it only causes the next
round's misses. A miss that eviction causes again and again, at a steady beat, is a loop.
"""

from __future__ import annotations

from typing import Any

_REMEMBERED = 4096
# One size missing again this often is a loop too, in whatever order and company it comes.
_REGRETS = 4
# Eviction rests for this many rounds of a loop, so that the rest of it can settle.
_ROUNDS_OF_REST = 3


class Repeats:
    """Remembers recent misses. Time is counted in allocations."""

    def __init__(self) -> None:
        # By size and live bytes: when it last missed, and how long after the time before.
        self._situations: dict[tuple[int, int], tuple[int, int]] = {}
        # By size: when it last missed, and how often eviction has made it miss.
        self._sizes: dict[int, tuple[int, int]] = {}
        self._evicted_at: dict[int, int] = {}
        self._looping_until = -1

    def note_eviction(self, capacity: int, now: int) -> None:
        _remember(self._evicted_at, capacity, now)

    def note_miss(self, nbytes: int, capacity: int, live_bytes: int, now: int) -> bool:
        """Record a miss, and return whether it is part of a loop."""
        evicted_at = self._evicted_at.get(capacity, -1)

        missed_at, beat = self._situations.get((nbytes, live_bytes), (now, 0))
        gap = now - missed_at if missed_at < evicted_at else 0
        if gap and beat and max(gap, beat) % min(gap, beat) == 0:
            self._looping_until = max(self._looping_until, now + _ROUNDS_OF_REST * gap)
        _remember(self._situations, (nbytes, live_bytes), (now, gap or beat))

        missed_at, regrets = self._sizes.get(nbytes, (now, 0))
        regrets += missed_at < evicted_at
        _remember(self._sizes, nbytes, (now, regrets))
        return now <= self._looping_until or regrets >= _REGRETS


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    table[key] = value
    if len(table) > _REMEMBERED:
        # Thinning, unlike dropping the oldest, keeps a sample of a loop of any length.
        for thinned in list(table)[1::2]:
            del table[thinned]
