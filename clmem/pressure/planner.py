"""Chooses the live blocks to move, when nothing else makes room under the limit.

To *refit* a block is to move it to memory with no spare capacity. To *spill* it is to move it to
the host.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..engine import Block, Mover, Operation, PoolState
from .ladder import STALL_SECONDS

# Once a pool has spilled, it saves the blocks for this many more requests ahead of time, so that
# those copies overlap with the ones back to the device.
_REQUESTS_AHEAD = 2
# But only among the least recently used blocks that make up this share of the limit.
_SAVED_SHARE = 1 / 4


class Movable(NamedTuple):
    block: Block
    # False while commands use it.
    is_ready: bool
    spare_bytes: int
    is_unwritten: bool


class Plan(NamedTuple):
    """With no blocks, the room is there and has only to be taken."""

    # False while it has to wait for commands.
    is_ready: bool
    to_refit: Sequence[Block] = ()
    to_spill: Sequence[Block] = ()
    to_save: Sequence[Block] = ()


class Planner:
    """One for each pool. It does not keep the pool open."""

    def __init__(self, state: PoolState) -> None:
        self._state, self._cache = state, state.cache
        self.mover = Mover(state)
        # The blocks that had spare capacity when they were last sorted, the best to refit last.
        # Near the limit every request refits a few, and to sort for each would take quadratic time.
        self._wasteful: list[Block] = []

    def stalled_bytes(self) -> int:
        """Return the pending bytes that a request should spill for, rather than wait for."""
        return (self._state.spills and self.mover.stalled_bytes(STALL_SECONDS)) or 0

    def plan(
        self, nbytes: int, operation: Operation | None, *, is_refused: bool, has_waited: bool
    ) -> Plan | None:
        """Return how to make room for `nbytes`, or None if no move would.

        They are for `operation`, if that is given, whose own blocks must stay. `is_refused` means
        that the driver is out of memory, whatever the limit says. With `has_waited`, spilling is
        chosen over waiting any longer for commands.
        """
        while True:
            live = self._cache.live
            if is_refused:
                plan = self._for_driver(nbytes, operation)
            elif self._state.spills:
                plan = self._refit_or_spill(nbytes, operation, has_waited)
            else:
                plan = self._refit(nbytes)
            # A release on another thread may have made a plan possible meanwhile.
            if plan is not None or self._cache.live >= live:
                return plan

    def carry_out(self, plan: Plan) -> None:
        """Move those of its blocks that are out of use."""
        for block in plan.to_refit:
            self.mover.refit(block)
        self.mover.spill(plan.to_spill, plan.to_save)

    def _refit_or_spill(
        self, nbytes: int, operation: Operation | None, has_waited: bool
    ) -> Plan | None:
        cache, own = self._cache, self.mover.blocks_of(operation)
        excess = cache.live + nbytes - cache.limit
        if excess <= 0:  # It would fit if the pending blocks came free.
            if sys.is_finalizing() and self.mover.is_releasing():  # That will never end.
                return None
            lacking = excess + self.stalled_bytes()
            if has_waited and lacking <= 0:
                lacking = excess + cache.pending()
            plan = self._spill(lacking, own, 0) if lacking > 0 else None
            return plan or Plan(is_ready=not cache.pending())
        if cache.requested + cache.spilled + (nbytes if operation is None else 0) <= cache.limit:
            # Only rounding is in the way.
            plan = self._refit(nbytes)
            is_late = has_waited or self.mover.stalled_bytes(STALL_SECONDS) is not None
            if plan is not None and (plan.is_ready or not is_late):
                return plan
        return (
            self._spill(excess, own, 0)
            # The command's own blocks cannot be spilled, but a later plan can refit them.
            or self._spill(excess, own, sum(each.spare_bytes for each in self._describe(own)))
            or self._refit(nbytes)
        )

    def _for_driver(self, nbytes: int, operation: Operation | None) -> Plan | None:
        # A driver that allocates at the first command has yet to find memory for these.
        unused = [
            each.block
            for each in self._describe_all()
            if operation is not None and each.spare_bytes and each.is_ready and each.is_unwritten
        ]
        if unused or not self._state.spills:
            return Plan(True, to_refit=unused) if unused else None
        # The driver does not say how much is missing, so any amount may do.
        return self._spill(nbytes, self.mover.blocks_of(operation), nbytes)

    def _refit(self, nbytes: int) -> Plan | None:
        cache = self._cache
        excess = cache.live + nbytes - cache.limit
        if excess <= 0 or cache.requested + nbytes > cache.limit:
            return None
        plan = self._most_wasteful(excess)
        if plan is None or not plan.is_ready:
            wasteful = [each for each in reversed(self._describe_all()) if each.spare_bytes]
            wasteful.sort(key=lambda each: (each.is_ready, each.spare_bytes))
            self._wasteful = [each.block for each in wasteful]
            plan = self._most_wasteful(excess)
        return plan

    def _most_wasteful(self, excess: int) -> Plan | None:
        chosen: list[Movable] = []
        for block in reversed(wasteful := self._wasteful):
            found = [each for each in self._describe([block]) if each.spare_bytes]
            if not (found or chosen) and wasteful[-1:] == [block]:
                del wasteful[-1:]
            chosen += found
            excess -= sum(each.spare_bytes for each in found)
            if excess <= 0:
                return Plan(all(each.is_ready for each in chosen), [each.block for each in chosen])
        return None

    def _spill(self, excess: int, own: set[Block], may_lack: int) -> Plan | None:
        """Choose blocks of `excess` bytes, or all there are if that lacks at most `may_lack`."""
        reach = excess
        if self._cache.spilled:
            reach = min((1 + _REQUESTS_AHEAD) * excess, int(self._cache.limit * _SAVED_SHARE))
        to_spill: list[Block] = []
        to_save: list[Block] = []
        busy: list[Block] = []
        found = 0
        for block, is_ready, _, _ in self.mover.least_recently_used(max(excess, reach), own):
            if found < excess:
                (to_spill if is_ready else busy).append(block)
            elif is_ready and found + block.capacity <= reach:
                to_save.append(block)
            else:
                break
            found += block.capacity * is_ready
        are_ready = found >= excess or not busy
        for block in busy:
            if found < excess:
                to_spill.append(block)
                found += block.capacity
        if not to_spill or found + may_lack < excess:
            return None
        self.mover.claim(to_spill)
        return Plan(are_ready, (), to_spill, to_save)

    def _describe(self, blocks: Iterable[Block]) -> list[Movable]:
        return list(map(Movable._make, self.mover.describe(blocks)))

    def _describe_all(self) -> list[Movable]:
        return list(map(Movable._make, self.mover.describe(None)))
