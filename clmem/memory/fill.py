"""Filling memory with one value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pyopencl as cl

from ..engine import Engine, Handle, indexed, is_written_on_host, temporary_for, view_of

H = TypeVar("H", bound=Handle)

_SEED = 16 << 10


def fill(
    engine: Engine,
    handle: Handle,
    pattern: bytes,
    queue: cl.CommandQueue | None,
    wait_for: Iterable[cl.Event] | None,
) -> None:
    """Repeat `pattern` over the handle's elements, and over the gaps of pitched memory."""
    if engine.fill(handle, pattern, queue, wait_for):
        return
    if handle._is_strided:
        # OpenCL's fill leaves no gaps. So one element is filled, and copied to all.
        with temporary_for(indexed(Handle, handle, (0,) * handle.ndim), queue) as element:
            fill(engine, element, pattern, None, wait_for)
            repeated = view_of(Handle, element, 0, handle.shape, handle.dtype, (0,) * handle.ndim)
            engine.copy(handle, repeated, element.queue, None)
        return
    if len(set(pattern)) == 1 and engine.fill(handle, pattern[:1], queue, wait_for):
        return

    def part(start: int, nbytes: int) -> Handle:
        return view_of(Handle, handle, start, nbytes, np.uint8)

    nbytes = handle._extent
    if is_written_on_host(handle):
        # In parts, its old contents would have to come back first.
        value = np.frombuffer(pattern, f"V{len(pattern)}")
        whole = view_of(Handle, handle, 0, nbytes // len(pattern), value.dtype)
        engine.write(whole, np.broadcast_to(value, whole.shape), queue, wait_for)
        return
    # Where the driver's fill won't do, the first elements are written and then doubled.
    seed = np.frombuffer((pattern * -(-_SEED // len(pattern)))[:nbytes], np.uint8)
    done = len(seed)
    engine.write(part(0, done), seed, queue, wait_for)
    while done < nbytes:
        step = min(done, nbytes - done)
        # Not check mode's copy, to which its own poison counts as never written.
        Engine.copy(engine, part(done, step), part(0, step), queue, None)
        done *= 2


def zeroed(engine: Engine, buffer: H) -> H:
    """Fill a new buffer with zeros. If that fails, nothing is left of it."""
    try:
        fill(engine, buffer, b"\0", None, None)
    except BaseException:
        buffer.release()
        raise
    return buffer
