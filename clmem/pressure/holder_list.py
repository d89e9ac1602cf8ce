"""The list of holders in a report or an error."""

from __future__ import annotations

from traceback import FrameSummary

from ..units import format_size
from .holders import Holder, site_of

_FRAMES_SHOWN = 6


def list_holders(
    holders: list[Holder], most: int, tracks: bool, title: str = "Biggest holders"
) -> list[str]:
    """Return lines on the largest, and on the most numerous, which a young leak often is."""
    numerous = max(holders, key=lambda holder: holder.count, default=None)
    shown = holders[:most] + [holder for holder in holders[most:] if holder is numerous]
    rest = [holder for holder in holders[most:] if holder is not numerous]
    hint = "" if tracks else " (track=True or CLMEM_TRACK=1 shows their lines)"
    lines = [f"{title}{hint}:"] if holders else []
    for holder in shown:
        size = format_size(holder.nbytes)
        lines.append(f"  {size:>10} in {holder.count:,} x {holder.description}")
        for depth, frame in enumerate(_telling_frames(holder, shown)):
            lines.append(f"{'':16}{'called from' if depth else 'allocated at'} {site_of(frame)}")
    if rest:
        nbytes, count = sum(holder.nbytes for holder in rest), sum(holder.count for holder in rest)
        lines.append(f"  {format_size(nbytes):>10} in {count:,} more buffers")
    return lines


def _telling_frames(holder: Holder, others: list[Holder]) -> list[FrameSummary]:
    """Return its innermost frames: a few, and more where those are another holder's too."""
    frames, depth = holder.stack[::-1], _FRAMES_SHOWN
    rivals = [other.stack[::-1] for other in others if other is not holder]
    while depth < len(frames) and any(rival[:depth] == frames[:depth] for rival in rivals):
        depth += 1
    return frames[:depth]
