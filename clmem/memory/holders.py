"""Text about who holds a pool's memory."""

from __future__ import annotations

from collections import Counter

from ..engine import books
from ..engine.handles import Handle
from ..engine.state import PoolState
from ..sizes import format_size


def biggest_holders(state: PoolState, most: int, *, with_spilled: bool = False) -> list[str]:
    """Return a line for each of the groups that hold the most."""
    nbytes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for owner_type, layout, requested, capacity, is_shared, notes in books.holders(state):
        if owner_type is None:  # Another thread's request is just getting its handle.
            continue
        if not (capacity or with_spilled):
            continue
        is_lent = owner_type is Handle
        holder = "lent buffer" if is_lent else owner_type.__name__.lower()
        if not capacity:
            holder = f"spilled {holder}"
        elif is_shared and not is_lent:
            holder = f"borrowed {holder}"
        if notes is not None:
            holder += f" allocated at {notes.site}"
        else:
            holder += f" of {format_size(requested)}" if is_lent else f" {layout}"
        nbytes[holder] += capacity or requested
        counts[holder] += 1
    return [
        f"  {format_size(total):>10} in {counts[holder]} x {holder}"
        for holder, total in nbytes.most_common(most)
    ]
