"""Who holds a pool's memory: live buffers in groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from traceback import FrameSummary, StackSummary
from typing import Any, NamedTuple

import numpy as np

from ..engine import Lease, PoolState, lines_of
from ..layout import describe_layout, dtype_name
from ..units import format_size

_DTYPES_SHOWN = 3


@dataclass(frozen=True, repr=False)
class Holder:
    """A group of live buffers."""

    nbytes: int
    """The capacity behind them. A spilled one counts with its size."""
    count: int
    stack: StackSummary = field(hash=False)
    """Where they were allocated, outermost call first. Empty unless the pool tracks."""
    description: str
    """Their kinds, dtypes and sizes."""

    def __repr__(self) -> str:
        where = f", allocated at {site_of(self.stack[-1])}" if self.stack else ""
        return f"<{format_size(self.nbytes)} in {self.count:,} x {self.description}{where}>"


class _Holding(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    # None for a lent buffer.
    dtype: np.dtype[Any] | None
    requested: int
    nbytes: int
    stack: Any


def device_holders(
    state: PoolState, *, with_spilled: bool = True, at_peak: bool = False
) -> list[Holder]:
    holdings = []
    for owner, layout, requested, capacity, is_shared, stack in state.holdings(at_peak):
        # With no owner, it is another thread's request that is just getting its handle.
        if owner is None or not (capacity or with_spilled):
            continue
        if owner is Lease:
            holdings.append(_Holding("lent buffer", (), None, requested, capacity, stack))
        else:
            kind = "borrowed " * is_shared + "spilled " * (not capacity) + owner.__name__.lower()
            nbytes = capacity or requested
            holdings.append(_Holding(kind, layout.shape, layout.dtype, requested, nbytes, stack))
    return _grouped(holdings)


def pinned_holders(state: PoolState) -> list[Holder]:
    return _grouped(_Holding("pinned array", *row) for row in state.heap.holdings())


def _grouped(holdings: Iterable[_Holding]) -> list[Holder]:
    by_stack: defaultdict[Any, list[_Holding]] = defaultdict(list)
    by_class: defaultdict[Hashable, list[_Holding]] = defaultdict(list)
    lines: dict[Hashable, Any] = {}
    for holding in holdings:
        if holding.stack:
            # By identity: the code of two files is equal if their text is.
            key = *map(id, holding.stack[::2]), *holding.stack[1::2]
            if key not in lines:
                lines[key] = lines_of(holding.stack)
            by_stack[lines[key]].append(holding)
        else:
            # A whole doubling, or sizes that drift would scatter over many small groups.
            size_class = (holding.requested - 1).bit_length()
            by_class[holding.kind, holding.dtype, size_class].append(holding)
    holders = [_holder(group, stack) for stack, group in by_stack.items()]
    holders += [_holder(group, ()) for group in by_class.values()]
    return sorted(holders, key=lambda holder: (-holder.nbytes, -holder.count))


def _holder(group: list[_Holding], lines: tuple[tuple[str, int, str], ...]) -> Holder:
    stack = StackSummary(FrameSummary(*line, lookup_line=False) for line in reversed(lines))
    return Holder(sum(holding.nbytes for holding in group), len(group), stack, _describe(group))


def _describe(group: list[_Holding]) -> str:
    kinds = " or ".join(sorted({holding.kind for holding in group}))
    first = group[0]
    if first.dtype is not None and all(holding[1:3] == first[1:3] for holding in group):
        return f"{kinds} {describe_layout(first.shape, first.dtype)}"
    sizes = [holding.requested for holding in group]
    span = " to ".join(dict.fromkeys(map(format_size, (min(sizes), max(sizes)))))
    dtypes = {holding.dtype for holding in group}
    names = sorted(dtype_name(dtype) for dtype in dtypes if dtype is not None)
    if 0 < len(names) <= _DTYPES_SHOWN:
        return f"{kinds} of {' or '.join(names)}, {span}"
    return f"{kinds} of {span}"


def site_of(frame: FrameSummary) -> str:
    return f"{frame.filename}:{frame.lineno} in {frame.name}"
