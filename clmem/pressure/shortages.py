"""What the recovery ladder does, step by step, when device memory is short."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable

from ..engine import Engine, Operation, UnmetRequest, poll
from ..errors import DriverShortageError, OutOfMemoryError
from ..stats import Stats
from ..units import format_size
from .holder_list import list_holders
from .holders import device_holders
from .ladder import Ladder, Shortage
from .out_of_memory import clears_frames, out_of_memory
from .planner import Plan, Planner

_ADVICE = (
    "Release buffers sooner, work in smaller pieces, raise `limit`, "
    "set `timeout` to wait for other threads, or set `spill=True`."
)
_ADVICE_IF_SPILLING = (
    "Lent buffers cannot be spilled, nor can borrowed ones while their arrays live. Drop those "
    "sooner, work in smaller pieces, raise `limit`, or set `timeout` to wait for other threads."
)
_ADVICE_IF_TOO_BIG = "Work in smaller pieces, or raise `limit`."
# Busy blocks are given this long to come free, which is cheaper than any next step.
_SETTLE_SECONDS = 0.05
# A request stops moving blocks once this many tries in a row were refused, and made no room.
_REFUSED_MOVES = 3


class DeviceLadder(Ladder):
    """What a pool's engine asks when device memory is short."""

    def __init__(self, timeout: float, spills: bool) -> None:
        # Requests that spill take turns whatever the timeout, or each would take the other's room.
        super().__init__(timeout, math.inf if spills else timeout)
        self._planner: Planner | None = None

    def planner(self, engine: Engine) -> Planner:
        self._planner = self._planner or Planner(engine.state)
        return self._planner

    @clears_frames
    def retry_allocation(self, engine: Engine, request: UnmetRequest) -> None:
        if request.nbytes > engine.state.cache.largest:
            engine.state.require_open()
            raise _never_fits(engine, request.nbytes)
        self.climb(_BlockShortage(engine, request))

    @clears_frames
    def retry_command(self, engine: Engine, operation: Operation) -> None:
        total, _ = self.planner(engine).mover.demand_of(operation)
        if total > engine.state.limit:
            raise _never_fit_together(engine, total)
        self.climb(_CommandShortage(engine, operation))

    def settle(self, engine: Engine, is_enough: Callable[[Stats], bool]) -> None:
        """Wait briefly for busy blocks, unless the queues are known to stand still."""
        state = engine.state
        engine.refresh()
        # On a simulator, a flush runs the commands, however long they take.
        if engine.traits.is_simulator:
            return
        state.flush()
        poll(
            lambda: is_enough(engine.stats()) or state.has_stalled(_SETTLE_SECONDS), _SETTLE_SECONDS
        )


def trim(engine: Engine, keep: int) -> None:
    if engine.state.has_lent():
        # Returned lent blocks look busy until a marker that was only just enqueued has run.
        engine.ladder.settle(engine, lambda stats: not stats.pending_bytes)
    engine.state.trim(keep)


def _error(engine: Engine, headline: str, requested: int, advice: str) -> OutOfMemoryError:
    state, stats = engine.state, engine.stats()
    holders = list_holders(device_holders(state, with_spilled=False), 3, state.tracks)
    return out_of_memory(headline, requested, state.limit, stats, holders, advice)


def _never_fits(engine: Engine, nbytes: int) -> OutOfMemoryError:
    largest = engine.state.cache.largest
    if largest == engine.state.limit:
        cause, advice = "the pool's limit", _ADVICE_IF_TOO_BIG
    else:
        cause, advice = "the device's largest allocation", "Split it into several buffers."
    headline = (
        f"{format_size(nbytes)} ({nbytes:,} bytes) can never be allocated: "
        f"{cause} is {format_size(largest)} ({largest:,} bytes)."
    )
    return _error(engine, headline, nbytes, advice)


def _never_fit_together(engine: Engine, nbytes: int) -> OutOfMemoryError:
    limit = engine.state.limit
    headline = (
        f"A command's buffers must be on the device together, but they take {format_size(nbytes)} "
        f"({nbytes:,} bytes), and the pool's limit is {format_size(limit)} ({limit:,} bytes). "
        "A view counts as its whole parent, and once more if it needs a temporary."
    )
    return _error(engine, headline, nbytes, _ADVICE_IF_TOO_BIG)


class _DeviceShortage(Shortage[bool]):
    def __init__(self, engine: Engine, operation: Operation | None) -> None:
        self._engine, self._operation = engine, operation
        self._state = engine.state
        self._planner: Planner = engine.ladder.planner(engine)
        self.waiters = engine.state.waiters
        # What the driver said, if it was the driver that refused last, and not the limit.
        self._refusal: str | None = None
        self._refused_moves, self._move_refusal = 0, ""
        # A plan to spill that needs no wait, if `is_worth_waiting` has just come upon one.
        self._ready_plan: Plan | None = None

    @abstractmethod
    def _nbytes(self) -> int:
        """Return how much memory is needed."""

    @abstractmethod
    def _succeeds(self) -> bool: ...

    def attempt(self) -> bool | None:
        self._refusal = None
        try:
            self._engine.refresh()
            return self._succeeds() or None
        except DriverShortageError:
            pass
        try:
            self._engine.refresh()
            self._state.evict_all()
            return self._succeeds() or None
        except DriverShortageError as error:
            self._refusal = str(error)
            return None

    def stats(self) -> Stats:
        return self._engine.stats()

    def load(self) -> int:
        return super().load() + self._state.count_in_flight()

    def settle(self) -> None:
        if self._state.cache.pending():
            self._engine.ladder.settle(self._engine, self._has_settled)

    def _has_settled(self, stats: Stats) -> bool:
        return stats.pending_bytes <= self._planner.stalled_bytes() or self.shortfall() <= 0

    def shortfall(self) -> int:
        cache = self._state.cache
        if self._refusal:
            return self._nbytes()
        return cache.live + cache.pending() + self._nbytes() - cache.limit

    def is_worth_waiting(self) -> bool:
        stats, self._ready_plan = self.stats(), None
        self._state.flush()
        mapped = self._state.seemingly_mapped_bytes()
        stuck = self._planner.stalled_bytes() if stats.pending_bytes and not self._refusal else 0
        returning = stats.pending_bytes - stuck + mapped
        if self._refusal:
            # The driver does not say how much is missing. A little may do, but is not worth a
            # wait behind a gate.
            would_do = returning >= self._nbytes() or not self._state.is_gated()
        else:
            would_do = stats.live_bytes + stuck - mapped + self._nbytes() <= self._state.limit
        if returning and would_do:
            return True
        plan = self._plan(has_waited=False)
        if plan is not None and plan.is_ready and plan.to_spill:
            self._ready_plan = plan
        return plan is not None and not plan.is_ready

    def last_resort(self) -> bool:
        if self._refused_moves >= _REFUSED_MOVES:
            self._refused_moves = 0  # A request that goes on waiting will try again.
            return False
        plan, self._ready_plan = self._ready_plan or self._plan(has_waited=True), None
        if plan is None:
            return False
        live = self._state.cache.live
        try:
            self._planner.carry_out(plan)
        except (DriverShortageError, MemoryError) as error:
            self._refused_moves, self._move_refusal = self._refused_moves + 1, str(error)
        if self._state.cache.live < live:
            self._refused_moves, self._move_refusal = 0, ""
        return True

    def _plan(self, *, has_waited: bool) -> Plan | None:
        """Call with the books up to date."""
        nbytes, is_refused = self._nbytes(), self._refusal is not None
        return self._planner.plan(
            nbytes, self._operation, is_refused=is_refused, has_waited=has_waited
        )

    def error(self) -> OutOfMemoryError:
        nbytes = self._nbytes()
        headline = f"Cannot allocate {format_size(nbytes)} ({nbytes:,} bytes) of device memory."
        if self._refusal:
            headline += f" The driver said: {self._refusal}"
        if self._move_refusal:
            headline += f" No buffer could be moved to the host: {self._move_refusal}"
        advice = _ADVICE_IF_SPILLING if self._state.spills else _ADVICE
        return _error(self._engine, headline, nbytes, advice)


class _CommandShortage(_DeviceShortage):
    """A command needs spilled blocks, or a driver that allocates lazily has refused it."""

    _operation: Operation

    def _nbytes(self) -> int:
        if self._refusal:
            return self._planner.mover.operand_bytes(self._operation) or 1
        return self._planner.mover.demand_of(self._operation)[1]

    def _succeeds(self) -> bool:
        return self._planner.mover.restore_and_enqueue(self._operation)


class _BlockShortage(_DeviceShortage):
    """No block could be had for a request."""

    def __init__(self, engine: Engine, request: UnmetRequest) -> None:
        super().__init__(engine, None)
        self._request = request
        self._takes_busy = False

    def _nbytes(self) -> int:
        return self._request.nbytes

    def _succeeds(self) -> bool:
        return self._request.attempt(self._takes_busy)

    def settle(self) -> None:
        super().settle()
        self._takes_busy = True
