"""Text about a pool's memory."""

from __future__ import annotations

from ..engine import Engine
from ..pressure.holder_list import list_holders
from ..pressure.holders import device_holders, pinned_holders
from ..stats import Stats
from ..units import format_size

_SUMMARY = """\
{title}: {reserved_bytes} reserved (peak {peak_reserved_bytes}, limit {limit})
  live {live_bytes} ({requested_bytes} requested), pending {pending_bytes}, idle {idle_bytes}
  allocations {allocations}, from the driver {driver_allocations}, given back {driver_releases}
"""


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
        out, back = map(format_size, state.spill_traffic())
        lines.append(
            f"  spilled {format_size(stats.spilled_bytes)}, "
            f"copied so far: {out} to the host, {back} back"
        )
    lines += list_holders(device_holders(state), 10, state.tracks)
    if host.driver_allocations:
        lines += summary("Pinned host memory", host, state.heap.limit)
        lines += list_holders(pinned_holders(state), 3, state.tracks)
    return "\n".join(lines)
