"""Collects garbage for requests that are short of memory, but not in vain again and again."""

from __future__ import annotations

import gc
from collections.abc import Callable

from ..engine import now

# A collection that has freed nothing is followed by a rest this many times as long,
_REST_PER_COST = 100
# and no shorter than this.
_LEAST_REST_SECONDS = 1.0


class Collector:
    def __init__(self) -> None:
        self._rests_until = 0.0

    def collect(self, held_bytes: Callable[[], int], *, insists: bool = False) -> bool:
        """Run a full collection unless it is resting, and return whether it did."""
        if not insists and now() < self._rests_until:
            return False
        before, started = held_bytes(), now()
        found = gc.collect()
        ended = now()
        # Either sign alone may come from unrelated garbage, or from another thread's release.
        has_helped = found and held_bytes() < before
        rest = max(_LEAST_REST_SECONDS, _REST_PER_COST * (ended - started))
        self._rests_until = 0 if has_helped else ended + rest
        return True
