"""Gives blocks back to the driver once they have been idle for some time.

The worker does the timing, so that a release need not read a clock.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from ..engine import PoolState, now

_IDLE_SECONDS = 3.0
_LOOKS_PER_EXPIRY = 8


class Expiry:
    """The worker calls it at each visit. It calls `on_empty` if no block is left."""

    def __init__(self, on_empty: Callable[[], None]) -> None:
        self._on_empty = on_empty
        self._next_look = 0.0
        # When each idle block was first seen so.
        self._idle_since: dict[Hashable, float] = {}

    def __call__(self, state: PoolState) -> bool:
        """Return whether the worker must come back by itself."""
        if (time := now()) >= self._next_look:
            self._next_look = time + _IDLE_SECONDS / _LOOKS_PER_EXPIRY
            idle = self._idle_since = {
                key: self._idle_since.get(key, time) for key in state.idle_blocks()
            }
            if expired := [key for key, since in idle.items() if time - since >= _IDLE_SECONDS]:
                state.discard_idle(expired)
        if not (state.cache.reserved or state.cache.owned_blocks):
            self._on_empty()
        return not state.await_release()
