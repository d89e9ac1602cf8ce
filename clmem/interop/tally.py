"""Counts the memory that an installation has seen and left to the driver, by the reason."""

from __future__ import annotations

import threading

IMAGES = "images"
SEVERAL_DEVICES = "a context of several devices"
SHORTAGE = "no room in the pool"


class Tally:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        # Reentrant, because a finalizer may allocate at any point.
        self._lock = threading.RLock()
        self._totals: dict[str, tuple[int, int]] = {}

    def add(self, reason: str, nbytes: int) -> None:
        with self._lock:
            requests, total = self._totals.get(reason, (0, 0))
            self._totals[reason] = requests + 1, total + nbytes

    def totals(self) -> dict[str, tuple[int, int]]:
        """Return the number of requests, and their bytes, for each reason."""
        return dict(self._totals)


left_to_driver = Tally()
