"""Gives free blocks back to the driver: on a miss, on request, and later if they are busy."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .waiting import poll

if TYPE_CHECKING:
    from .core import Core

# Busy blocks are given this long to come free, and again for as long as commands keep ending...
_PATIENCE_SECONDS = 0.05
# ...up to this long in all.
_LONGEST_PATIENCE = 0.25
# Memory beyond the budget by less than this is not worth a wait.
_NEGLIGIBLE = 1 << 20


class Trimmer:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._cache = core.cache
        # The reserved bytes that a miss wanted to evict down to, if busy queues kept it from that.
        self.overdue: int | None = None
        self._put_off_at = 0
        # What the queues looked like when they were last seen to stand still.
        self._stalled_at: object = None

    def make_room(self, nbytes: int) -> None:
        """Evict stale blocks ahead of a new one for `nbytes`."""
        core, cache = self._core, self._cache
        target, capacity = core.locked(self._note_miss, nbytes)
        if cache.reserved <= max(target, cache.live):
            return

        def can_evict() -> bool:
            in_use = cache.reserved - cache.idle.nbytes
            return in_use <= max(target, cache.live) and self._is_quiet()

        if cache.reserved - target >= _NEGLIGIBLE or core.returns.has_lent:
            self.settle(can_evict)
        core.locked(self._evict_or_defer, target, capacity)

    def _note_miss(self, nbytes: int) -> tuple[int, int]:
        self.overdue = None
        capacity = self._cache.new_capacity(nbytes)
        return self._cache.note_miss(nbytes, capacity), capacity

    def _evict_or_defer(self, target: int, capacity: int) -> None:
        if self._is_quiet():
            self.evict(target)
        if self._cache.reserved > max(target, self._cache.live):
            self.overdue, self._put_off_at = target + capacity, self._cache.allocations
            self._core.watch()

    def _is_quiet(self) -> bool:
        return not (self._core.traits.release_waits and self._core.tracker.is_busy)

    def catch_up(self) -> None:
        """Do an eviction that was put off. Needs the lock."""
        if self.overdue is not None and self._is_quiet():
            # What has been used again since then is not stale.
            self.evict(self.overdue, self._put_off_at)
            if self._cache.reserved <= self.overdue or not self._cache.pending:
                self.overdue = None

    def evict(self, target: int, unused_since: float = math.inf) -> None:
        """Evict idle blocks until at most `target` bytes are reserved. Needs the lock."""
        for block in self._cache.evict(target, unused_since):
            self._core.returns.destroy(block)

    def settle(self, is_enough: Callable[[], bool]) -> None:
        """Wait briefly for `is_enough`, unless the queues are known to stand still."""
        core = self._core
        if core.traits.is_simulator:  # There a flush runs the commands, however long they take.
            return
        # Only a marker shows whether unseen commands keep the device busy.
        unseen = core.returns.has_lent and core.traits.release_waits
        core.locked(lambda: core.returns.fence(always=unseen))
        core.locked(core.tracker.flush)
        started = moved_at = time.monotonic()
        state = core.locked(self._queue_state)
        if state == self._stalled_at:
            moved_at -= _PATIENCE_SECONDS

        def is_over() -> bool:
            nonlocal moved_at, state
            core.catch_up()
            now = time.monotonic()
            if is_enough() or not core.tracker.is_busy or now - started > _LONGEST_PATIENCE:
                return True
            if state != self._queue_state():
                moved_at, state = now, self._queue_state()
            elif now - moved_at >= _PATIENCE_SECONDS:
                self._stalled_at = state
                return True
            return False

        poll(lambda: core.locked(is_over))

    def _queue_state(self) -> object:
        tracker = self._core.tracker
        return tracker.retired, [key for key, line in tracker.timelines.items() if line.commands]

    def trim(self, keep: int) -> None:
        core = self._core
        core.locked(core.catch_up)
        if core.returns.has_lent:
            # Returned lent blocks look busy until a marker that was only just enqueued has run.
            self.settle(lambda: not self._cache.pending)
        core.locked(self._trim, keep)

    def _trim(self, keep: int) -> None:
        cache, returns = self._cache, self._core.returns
        self._core.catch_up()
        self.evict(cache.live + returns.doomed.nbytes + keep)
        excess = cache.reserved - cache.live - returns.doomed.nbytes - keep
        for block in list(cache.blocks) if excess > 0 else ():
            if excess > 0 and block.shelf not in (None, returns.doomed):
                assert block.shelf is not None
                block.shelf.remove(block)
                returns.doomed.add(block)
                excess -= block.capacity
        # The budget starts afresh, or a peak that is long past would excuse any cache.
        cache.peak_requested = cache.requested + min(keep, cache.peak_requested - cache.requested)
