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
_SUMMARY = """\
{title}: {reserved_bytes} reserved (peak {peak_reserved_bytes}, limit {limit})
  live {live_bytes} ({requested_bytes} requested), pending {pending_bytes}, idle {idle_bytes}
  allocations {allocations}, from the driver {driver_allocations}, given back {driver_releases}
"""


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
    fields = {
        name: format_size(value) if name.endswith("_bytes") else f"{value:,}"
        for name, value in vars(stats).items()
    }
    return _SUMMARY.format(title=title, limit=format_size(limit), **fields).splitlines()


def report(core: Core, host: Stats) -> str:
    lines = summary(core.device_name, core.stats(), core.cache.limit)
    if holders := core.locked(biggest_holders, core, 10):
        hint = "" if core.checker else " (set CLMEM_CHECK=1 to see their lines)"
        lines += [f"Biggest holders{hint}:", *holders]
    if host.driver_allocations:
        lines += summary("Pinned host memory", host, core.heap.limit)
    return "\n".join(lines)
