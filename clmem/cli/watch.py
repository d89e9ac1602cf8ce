"""What ``clmem run`` sets up in each process of a program, and what it learns there."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ..diagnostics.audit import Audit
from ..diagnostics.report import summary
from ..engine import Engine, PoolState, pool_states
from ..interop.installation import install
from ..interop.tally import left_to_driver
from ..memory.settings import switch
from ..pool import observers
from ..pressure.holder_list import list_holders
from ..pressure.holders import device_holders, pinned_holders
from .summary import Outcome

_MOST_HOLDERS = 5
# Until the end, a list of holders is kept for one report or allocation for each so many buffers.
_HOLDERS_PER_STEP = 16


class _WatchedPool:
    """It has the pool's state, since its engine would keep it open."""

    def __init__(self, state: PoolState, tracks: bool) -> None:
        self.state, self._tracks = state, tracks
        self._holders: list[str] = []
        self._reports = self._holders_due = 0

    def outcome(self, title: str, is_last: bool) -> Outcome:
        state, stats = self.state, self.state.cache.stats()
        self._reports += 1
        steps = self._reports + stats.allocations
        if self._tracks and (is_last or steps >= self._holders_due):
            self._holders_due = steps + self._list_holders() // _HOLDERS_PER_STEP
        lines = summary(f"{title}{state.device_name}", stats, state.limit) + self._holders
        served = stats.allocations, state.cache.served
        return Outcome([], 1, [(stats.peak_reserved_bytes, lines)], served)

    def _list_holders(self) -> int:
        """Return how many buffers that took a look at."""
        peak, end = device_holders(self.state, at_peak=True), device_holders(self.state)
        lists = {"Held at the peak": peak, "Still held at the end": end}
        if peak == end:
            lists = {"Held at the peak, and at the end": peak}
        lists["Still pinned"] = pinned_holders(self.state)
        self._holders = [
            line
            for title, holders in lists.items()
            for line in list_holders(holders, _MOST_HOLDERS, self.state.tracks, title)
        ]
        return sum(holder.count for holders in lists.values() for holder in holders)


class Watch:
    """Installs clmem, and follows every pool. A worker's watch has a `title` and `on_problem`."""

    def __init__(
        self, all_buffers: bool, title: str = "", on_problem: Callable[[], None] | None = None
    ) -> None:
        self._title, self._on_problem, self._tracks = title, on_problem, switch("track")
        self._problems: list[str] = []
        # Guards the move of a pool from one of the next two to the other.
        self._lock = threading.RLock()
        self._pools: list[_WatchedPool] = []
        # Of the pools that are gone.
        self._past = Outcome()
        # A worker may end with an error that its parent never looks at.
        self._audit = Audit(self._note_problem, reports_all=on_problem is not None)
        left_to_driver.clear()
        observers.append(self._observe)
        self._installation = install(all_buffers=all_buffers)

    def _observe(self, engine: Engine) -> None:
        with self._lock:
            present = set(pool_states())
            gone = [pool for pool in self._pools if pool.state not in present]
            self._pools = [pool for pool in self._pools if pool.state in present]
            self._pools.append(_WatchedPool(engine.state, self._tracks))
            self._past = sum((pool.outcome(self._title, True) for pool in gone), self._past)
        self._audit.observe(engine)

    def _note_problem(self, problem: str) -> None:
        self._problems.append(problem)
        if self._on_problem:
            self._on_problem()

    def review(self, is_last: bool) -> None:
        self._audit.review(only_used=not is_last)
        for pool in self._pools[:]:
            pool.state.refresh()

    def outcome(self, is_last: bool) -> Outcome:
        with self._lock:
            own = Outcome(self._problems[:], left=left_to_driver.totals()) + self._past
            return sum((pool.outcome(self._title, is_last) for pool in self._pools[:]), own)

    def close(self) -> None:
        self._installation.uninstall()
        observers.remove(self._observe)
