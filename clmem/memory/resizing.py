"""Changes a buffer's size: within its block if it fits, else by moving to a bigger one."""

from __future__ import annotations

import numpy as np

from ..engine import Engine, Handle, add_zeros, view_of
from ..layout import Shape
from .fill import fill


def resize(engine: Engine, buffer: Handle, shape: Shape, preserve: bool) -> None:
    old_shape, kept = buffer.shape, buffer.nbytes
    _set_shape(engine, buffer, shape, preserve)
    if preserve and (added := buffer.nbytes - kept) > 0:
        try:
            if not add_zeros(buffer, kept):
                fill(engine, view_of(Handle, buffer, kept, added, np.uint8), b"\0", None, None)
        except BaseException:
            engine.resize_in_place(buffer, old_shape, True)  # Another buffer's data must not show.
            raise


def _set_shape(engine: Engine, buffer: Handle, shape: Shape, preserve: bool) -> None:
    if engine.resize_in_place(buffer, shape, preserve):
        return
    cache = engine.state.cache
    # Doubling makes a run of appends cost amortized constant time.
    doubled = 2 * buffer.capacity_bytes
    least = doubled if doubled <= min(cache.largest, cache.limit - cache.live) else 0
    with engine.allocate(type(buffer), shape, buffer.dtype, buffer.queue, least=least) as spare:
        # The buffer itself may have been spilled to make room. Then it needs no block for now.
        if not (cache.spilled and engine.resize_in_place(buffer, shape, preserve)):
            engine.move(buffer, spare, preserve)
