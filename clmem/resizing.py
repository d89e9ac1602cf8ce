"""Changes a buffer's size: within its block if it fits, else by moving to a bigger one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .allocator import Request
from .fill import copy_range
from .layout import Layout

if TYPE_CHECKING:
    from .buffer import Buffer


def resize(buffer: Buffer, layout: Layout, preserve: bool) -> None:
    core = buffer._core
    cache = core.cache
    if core.locked(_stay, buffer, layout, preserve):
        return
    spare = type(buffer)._blank(buffer._pool, layout, buffer._queue)
    request = Request(spare, layout.nbytes, buffer._timeline)
    # Doubling makes a run of appends cost amortized constant time.
    doubled = 2 * buffer.capacity_bytes
    if doubled <= min(cache.largest, cache.limit - cache.live):
        request.least = max(layout.nbytes, doubled)
    try:
        spare._lease = core.allocator.serve(request)
        if core.checker:
            core.checker.prepare(spare, buffer._lease.block)
        core.perform(layout.nbytes, _move, buffer, spare, preserve)
    finally:
        spare.release()


def _stay(buffer: Buffer, layout: Layout, preserve: bool) -> bool:
    core = buffer._core
    core.returns.drain()
    block = buffer._block()
    if layout.nbytes > block.capacity:
        return False
    if core.checker and block.capacity:
        core.checker.resize(block, buffer._timeline, layout.nbytes, preserve)
    core.cache.resize(block, layout.nbytes)
    buffer._layout = layout
    for recorder in core.recorders:
        recorder.freed(block, core.cache.reserved)
        recorder.allocated(block, layout.nbytes, core.cache.reserved)
    return True


def _move(buffer: Buffer, spare: Buffer, preserve: bool) -> bool:
    """Trade blocks with `spare`, whose release then returns the old one."""
    core = buffer._core
    # Read first: a release on another thread takes the lease away from the handle at any time.
    mine, theirs = buffer._lease, spare._lease
    old, new = buffer._block(), spare._block()
    kept = min(buffer.nbytes, spare.nbytes) if preserve else 0
    if kept and not (core.checker and core.checker.is_unwritten(old)):
        core.tracker.enqueue(buffer._timeline, (old,), (new,), copy_range, (new, 0, old, 0, kept))
    mine.block, new.lease, theirs.block, old.lease = new, mine, old, theirs
    buffer._layout = spare._layout
    return True
