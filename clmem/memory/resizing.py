"""Changes a buffer's size: within its block if it fits, else by moving to a bigger one."""

from __future__ import annotations

from ..engine.core import Engine
from ..engine.handles import Handle
from ..layout import Shape


def resize(engine: Engine, buffer: Handle, shape: Shape, preserve: bool) -> None:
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
