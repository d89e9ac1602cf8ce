"""What ``clmem run`` sets up in each process of a program, and what it learns there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ..diagnostics.audit import Audit
from ..diagnostics.report import summary
from ..engine import Engine, PoolState
from ..interop.installation import install
from ..interop.tally import left_to_driver
from ..memory.settings import switch
from ..pool import observers
from ..pressure.holder_list import list_holders
from ..pressure.holders import device_holders, pinned_holders

_MOST_HOLDERS = 5


@dataclass
class Outcome:
    """One process's part of the summary, in values that JSON has."""

    problems: list[str] = field(default_factory=list)
    # For each pool: its peak of reserved bytes, and its lines.
    pools: list[tuple[int, list[str]]] = field(default_factory=list)
    # Numbers of requests, and their bytes.
    served: tuple[int, int] = (0, 0)
    left: dict[str, tuple[int, int]] = field(default_factory=dict)


class Watch:
    """Installs clmem, and follows every pool. A worker's watch has `on_problem`."""

    def __init__(self, all_buffers: bool, on_problem: Callable[[], None] | None = None) -> None:
        self._on_problem = on_problem
        self._tracks = switch("track")
        self._problems: list[str] = []
        # Not their engines, which would keep the pools open.
        self._states: list[PoolState] = []
        # A worker may end with an error that its parent never looks at.
        self._audit = Audit(self._note_problem, reports_all=on_problem is not None)
        left_to_driver.clear()
        observers.append(self._observe)
        self._installation = install(all_buffers=all_buffers)

    def _observe(self, engine: Engine) -> None:
        self._states.append(engine.state)
        self._audit.observe(engine)

    def _note_problem(self, problem: str) -> None:
        self._problems.append(problem)
        if self._on_problem:
            self._on_problem()

    def review(self) -> None:
        self._audit.review()
        for state in self._states:
            state.refresh()

    def outcome(self, title: str) -> Outcome:
        pools, requests, nbytes = [], 0, 0
        for state in self._states:
            stats = state.cache.stats()
            lines = summary(f"{title}{state.device_name}", stats, state.limit)
            if self._tracks:
                lines += _holders(state)
                lines += list_holders(pinned_holders(state), _MOST_HOLDERS, True, "Still pinned")
            pools.append((stats.peak_reserved_bytes, lines))
            requests, nbytes = requests + stats.allocations, nbytes + state.cache.served
        return Outcome(self._problems[:], pools, (requests, nbytes), left_to_driver.totals())

    def close(self) -> None:
        self._installation.uninstall()
        observers.remove(self._observe)


def _holders(state: PoolState) -> list[str]:
    peak, end = device_holders(state, at_peak=True), device_holders(state)
    if peak == end:
        return list_holders(peak, _MOST_HOLDERS, state.tracks, "Held at the peak, and at the end")
    return [
        *list_holders(peak, _MOST_HOLDERS, state.tracks, "Held at the peak"),
        *list_holders(end, _MOST_HOLDERS, state.tracks, "Still held at the end"),
    ]
