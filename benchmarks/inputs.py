"""Inputs that change between samples, so that what an earlier one left behind is wrong."""

from __future__ import annotations

from typing import Any

import numpy as np
from peers import FACTOR, Floats

# Changing every value would cost more than a sample, and empty the processor's caches.
_STRIDE = 251


class Inputs:
    """Random `values`, and what `FACTOR` makes of them. `renew` also changes the `copies`."""

    def __init__(self, count: int) -> None:
        self.values = np.random.default_rng(0).random(count, np.float32)
        self.copies: list[Floats] = []
        self._expected = self.values * FACTOR
        self._stamp = 0

    def renew(self) -> None:
        self._stamp += 1
        for array in (self.values, *self.copies):
            array[::_STRIDE] = self._stamp
        self._expected[::_STRIDE] = self._stamp * FACTOR

    def is_right(self, result: Any, count: int | None = None) -> bool:
        """Return whether `result` is the first `count` values, scaled."""
        return np.array_equal(result, self._expected[:count])
