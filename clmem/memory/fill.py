"""Filling memory with one value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pyopencl as cl

from ..engine.core import Engine
from ..engine.handles import Handle, extent_of, is_strided, root_of, view_of
from ..engine.host_copies import is_written_on_host
from ..engine.indexing import indexed
from ..engine.sequences import temporary_for

H = TypeVar("H", bound=Handle)

_SEED = 16 << 10
# A strided view is filled from a temporary of up to this size, or of one item of its first axis.
_PIECE = 16 << 20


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
    if is_strided(handle):
        _fill_strided(engine, handle, pattern, queue, wait_for)
        return
    if len(set(pattern)) == 1 and engine.fill(handle, pattern[:1], queue, wait_for):
        return

    def part(start: int, nbytes: int) -> Handle:
        return view_of(Handle, handle, start, nbytes, np.uint8)

    nbytes = extent_of(handle)
    if is_written_on_host(handle):
        # In parts, its old contents would have to come back first.
        element = np.frombuffer(pattern, f"V{len(pattern)}")
        whole = view_of(Handle, handle, 0, nbytes // len(pattern), element.dtype)
        engine.write(whole, np.broadcast_to(element, whole.shape), queue, wait_for)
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


def _fill_strided(
    engine: Engine,
    view: Handle,
    pattern: bytes,
    queue: cl.CommandQueue | None,
    wait_for: Iterable[cl.Event] | None,
) -> None:
    """OpenCL fills no rectangles, so they are copied from a temporary."""
    count, cache = view.shape[0], engine.state.cache
    room = cache.limit - (root_of(view).capacity_bytes if engine.state.spills else cache.live)
    step = min(count, max(1, min(_PIECE, room) * count // view.nbytes))
    with temporary_for(indexed(Handle, view, slice(step)), queue) as filled:
        fill(engine, filled, pattern, None, wait_for)
        for at in range(0, count, step):
            target = indexed(Handle, view, slice(at, at + step))
            engine.copy(target, indexed(Handle, filled, slice(count - at)), queue, None)


def zeroed(engine: Engine, buffer: H) -> H:
    """Fill a new buffer with zeros. If that fails, nothing is left of it."""
    try:
        fill(engine, buffer, b"\0", None, None)
    except BaseException:
        buffer.release()
        raise
    return buffer
