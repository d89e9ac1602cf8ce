"""Text about a pool's memory, and the line of the user's code that a call came from."""

from __future__ import annotations

import contextlib
import os
import sys
from types import FrameType

import pyopencl as cl

from ..engine import books
from ..engine.core import Engine
from ..memory.holders import biggest_holders
from ..sizes import format_size
from ..stats import Stats

_LIBRARY_CODE = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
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


def summary(title: str, stats: Stats, limit: int) -> list[str]:
    fields = {
        name: format_size(value) if name.endswith("_bytes") else f"{value:,}"
        for name, value in vars(stats).items()
    }
    return _SUMMARY.format(title=title, limit=format_size(limit), **fields).splitlines()


def report(engine: Engine, host: Stats) -> str:
    state, stats = engine.state, engine.stats()
    lines = summary(state.device_name, stats, state.limit)
    if state.spills or stats.spilled_bytes:
        out, back = map(format_size, books.spill_traffic(state))
        lines.append(
            f"  spilled {format_size(stats.spilled_bytes)}, "
            f"copied so far: {out} to the host, {back} back"
        )
    if holders := biggest_holders(state, 10, with_spilled=True):
        hint = "" if state.is_checked else " (set CLMEM_CHECK=1 to see their lines)"
        lines += [f"Biggest holders{hint}:", *holders]
    if host.driver_allocations:
        lines += summary("Pinned host memory", host, state.heap.limit)
    return "\n".join(lines)
