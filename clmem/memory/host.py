"""``pool.host``: NumPy arrays in pinned memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..engine import Engine, as_array, poll, unpin_host_copies, unpin_undelivered
from ..errors import OutOfMemoryError
from ..layout import Shape, checked_layout
from ..pressure.holder_list import list_holders
from ..pressure.holders import Holder, pinned_holders
from ..pressure.hooks import Hook
from ..pressure.ladder import Ladder, Shortage
from ..pressure.out_of_memory import clears_frames, out_of_memory
from ..sizes import parse_size
from ..stats import Stats
from ..units import format_size


class HostPool:
    """Plain NumPy arrays in pinned memory, which a GPU copies at the speed of the bus.

    The memory returns when the last view is gone and no transfer uses it. Arrays are valid in
    any pool's transfers, and stay valid after the pool closes.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ladder = Ladder(engine.ladder.timeout, engine.ladder.timeout)

    def empty(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """Return an array that may hold old data."""
        engine = self._engine
        array = None if engine.state.heap.waiters else engine.pinned_array(shape, dtype)
        if array is None:
            shortage = _HostShortage(engine, *checked_layout(shape, dtype))
            if shortage.nbytes > engine.state.heap.largest:
                raise shortage.error()
            array = self._ladder.climb(shortage)
        return array

    def zeros(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """Return an array of zero bytes."""
        array = self.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(0)
        return array

    @clears_frames
    def copy(self, array: ArrayLike) -> NDArray[Any]:
        """Return a pinned, C-ordered copy of `array`."""
        source = as_array(array, "host.copy()")
        result = self.empty(source.shape, source.dtype)
        self._engine.assign(result, source)
        return result

    def stats(self) -> Stats:
        """Return the statistics of the pinned memory."""
        return _stats(self._engine)

    def holders(self) -> list[Holder]:
        """Return the live pinned arrays in groups, as `Pool.holders` does."""
        self._engine.state.refresh_pinned()
        return pinned_holders(self._engine.state)

    def trim(self, keep: int | str = 0) -> None:
        """Unpin empty chunks until at most `keep` free bytes remain. Busy ones follow later."""
        self._engine.state.trim_pinned(parse_size(keep, "keep"))

    def on_pressure(self, hook: Callable[[int], object]) -> Hook:
        """Call ``hook(shortfall_bytes)`` when an array would not fit under `host_limit`."""
        self._engine.state.require_open()
        return self._ladder.hooks.add(hook)


def _stats(engine: Engine) -> Stats:
    engine.state.refresh_pinned()
    return engine.state.heap.stats()


class _HostShortage(Shortage[NDArray[Any]]):
    def __init__(self, engine: Engine, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._engine = engine
        self._heap = engine.state.heap
        self.waiters = self._heap.waiters
        self._shape, self._dtype = shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize

    def attempt(self) -> NDArray[Any] | None:
        while (array := self._engine.pinned_array(self._shape, self._dtype)) is None:
            # Spilled buffers have pinned memory only for as long as no array needs it.
            if not unpin_host_copies(self._engine.state, self.nbytes):
                break
        return array

    def stats(self) -> Stats:
        return _stats(self._engine)

    def settle(self) -> None:
        poll(lambda: not self.stats().pending_bytes, 0.01)

    def shortfall(self) -> int:
        stats = self.stats()
        beyond = stats.live_bytes + stats.pending_bytes + self.nbytes - self._heap.limit
        # If the bytes are there but scattered, only a free range of the whole size will do.
        return beyond if beyond > 0 else self.nbytes

    def is_worth_waiting(self) -> bool:
        self._engine.state.flush()
        self._engine.state.refresh_pinned()
        return self._heap.pending_would_make_room(self.nbytes)

    def last_resort(self) -> bool:
        return unpin_undelivered(self._engine.state, self.nbytes)

    def error(self) -> OutOfMemoryError:
        heap, nbytes = self._heap, self.nbytes
        headline = f"Cannot allocate {format_size(nbytes)} of pinned host memory."
        stats = self.stats()
        advice = "Drop pinned arrays sooner (on a GPU, read() returns them too)"
        advice += "" if heap.refusal else ", raise `host_limit`"
        if nbytes > heap.largest:
            headline += f" No pinned array can exceed {format_size(heap.largest)}."
        elif heap.refusal:
            headline += f" The driver said: {heap.refusal}"
        elif stats.live_bytes + nbytes <= heap.limit:
            headline += (
                " The free bytes are scattered among arrays, which keep their chunks pinned."
            )
        advice += ", or use ordinary NumPy arrays."
        state = self._engine.state
        holders = list_holders(pinned_holders(state), 3, state.tracks)
        return out_of_memory(headline, nbytes, heap.limit, stats, holders, advice)
