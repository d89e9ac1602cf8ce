"""Text about who holds a pool's memory."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from types import FrameType
from typing import TYPE_CHECKING

import pyopencl as cl

from .blocks import Block
from .sizes import format_size
from .stats import Stats

if TYPE_CHECKING:
    from .core import Core

_LIBRARY_CODE = (
    os.path.dirname(__file__) + os.sep,
    os.path.dirname(cl.__file__) + os.sep,
    contextlib.__file__,
    "<pyopencl",
)


def call_site() -> str:
    """Return the file and line of the innermost caller that is not clmem or pyopencl."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARY_CODE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"


def biggest_holders(core: Core, most: int) -> list[str]:
    """Return a line for each of the groups that hold the most. Needs the lock."""
    core.returns.drain()
    nbytes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for block in core.cache.blocks:
        if block.is_owned:
            holder = _describe(block)
            nbytes[holder] += block.capacity
            counts[holder] += 1
    return [
        f"  {format_size(total):>10} in {counts[holder]} x {holder}"
        for holder, total in nbytes.most_common(most)
    ]


def _describe(block: Block) -> str:
    owner = None if block.lease is None else block.lease()
    layout = getattr(owner, "_layout", None)
    noun = "lent buffer" if layout is None else type(owner).__name__.lower()
    if block.notes is not None:
        return f"{noun} allocated at {block.notes.site}"
    return f"{noun} of {format_size(block.nbytes)}" if layout is None else f"{noun} {layout}"


def summary(title: str, stats: Stats, limit: int) -> list[str]:
    return [
        (
            f"{title}: {format_size(stats.reserved_bytes)} reserved "
            f"(peak {format_size(stats.peak_reserved_bytes)}, limit {format_size(limit)})"
        ),
        (
            f"  live {format_size(stats.live_bytes)} ({format_size(stats.requested_bytes)} requested), "
            f"pending {format_size(stats.pending_bytes)}, idle {format_size(stats.idle_bytes)}"
        ),
        (
            f"  {stats.allocations:,} allocations, {stats.driver_allocations:,} driver allocations, "
            f"{stats.driver_releases:,} driver releases"
        ),
    ]


def report(core: Core, host: Stats) -> str:
    lines = summary(core.device_name, core.stats(), core.cache.limit)
    if holders := core.locked(biggest_holders, core, 10):
        hint = "" if core.checker else " (set CLMEM_CHECK=1 to see their lines)"
        lines += [f"Biggest holders{hint}:", *holders]
    if host.driver_allocations:
        lines += summary("Pinned host memory", host, core.heap.limit)
    return "\n".join(lines)
