"""What the recovery ladder does, step by step, when device memory is short."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..engine import books
from ..engine.core import Engine, Shortfall
from ..engine.moves import refit, refit_must_wait
from ..errors import DriverShortageError, OutOfMemoryError
from ..sizes import format_size
from ..stats import Stats
from .holders import biggest_holders
from .ladder import Hooks, Shortage, climb, out_of_memory, sheds_frames
from .polling import poll

T = TypeVar("T")

_ADVICE = (
    "Release buffers sooner, work in smaller pieces, raise `limit`, "
    "or set `timeout` to wait for other threads."
)
# Busy blocks are given this long to come free, which is cheaper than any next step.
_SETTLE_SECONDS = 0.05


class DeviceLadder:
    """What a pool's engine asks when device memory is short."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.hooks = Hooks()
        # The count of retired commands when the queues were last seen to stand still.
        self._stalled_at = -1

    @sheds_frames
    def retry_allocation(self, engine: Engine, shortfall: Shortfall) -> None:
        if shortfall.nbytes > engine.state.cache.largest:
            engine.state.require_open()
            raise _never_fits(engine, shortfall.nbytes)
        climb(_BlockShortage(engine, shortfall), self.hooks, self.timeout)

    @sheds_frames
    def retry_command(self, engine: Engine, enqueue: Callable[[], T], nbytes: int) -> T:
        return climb(_CommandShortage(engine, enqueue, nbytes), self.hooks, self.timeout)[0]

    def settle(self, engine: Engine, is_enough: Callable[[Stats], bool]) -> None:
        """Wait briefly for busy blocks, unless the queues are known to stand still."""
        state = engine.state
        engine.refresh()
        # On a simulator, a flush runs the commands, however long they take.
        if engine.traits.is_simulator or books.count_retired(state) == self._stalled_at:
            return
        books.flush(state)
        if not poll(lambda: is_enough(engine.stats()), _SETTLE_SECONDS):
            self._stalled_at = books.count_retired(state)


def trim(engine: Engine, keep: int) -> None:
    if books.has_lent(engine.state):
        # Returned lent blocks look busy until a marker that was only just enqueued has run.
        engine.ladder.settle(engine, lambda stats: not stats.pending_bytes)
    books.trim(engine.state, keep)


def _error(
    engine: Engine, headline: str, requested: int, advice: str = _ADVICE
) -> OutOfMemoryError:
    stats, holders = engine.stats(), biggest_holders(engine.state, 3)
    return out_of_memory(headline, requested, engine.state.limit, stats, holders, advice)


def _never_fits(engine: Engine, nbytes: int) -> OutOfMemoryError:
    largest = engine.state.cache.largest
    if largest == engine.state.limit:
        cause, advice = "the pool's limit", "Work in smaller pieces, or raise `limit`."
    else:
        cause, advice = "the device's largest allocation", "Split it into several buffers."
    headline = (
        f"{format_size(nbytes)} ({nbytes:,} bytes) can never be allocated: "
        f"{cause} is {format_size(largest)} ({largest:,} bytes)."
    )
    return _error(engine, headline, nbytes, advice)


class _DeviceShortage(Shortage[T]):
    def __init__(self, engine: Engine, nbytes: int) -> None:
        self._engine = engine
        self._state = engine.state
        self._nbytes = nbytes
        # What the driver said, if it was the driver that refused last, and not the limit.
        self._refusal: str | None = None

    def stats(self) -> Stats:
        return self._engine.stats()

    def settle(self) -> None:
        self._engine.ladder.settle(self._engine, self._has_settled)

    def _has_settled(self, stats: Stats) -> bool:
        return not stats.pending_bytes or self.shortfall() <= 0

    def shortfall(self) -> int:
        cache = self._state.cache
        if self._refusal:
            return self._nbytes
        return cache.live + cache.pending() + self._nbytes - cache.limit

    def is_worth_waiting(self) -> bool:
        stats = self.stats()
        books.flush(self._state)
        if not stats.pending_bytes:
            return False
        if self._refusal:
            # The driver does not say how much is missing. A little may do, but is not worth a
            # wait behind a gate.
            return stats.pending_bytes >= self._nbytes or not books.is_held_back(self._state)
        return stats.live_bytes + self._nbytes <= self._state.limit

    def _try_with_empty_cache(self, action: Callable[[], T | None]) -> T | None:
        try:
            self._engine.refresh()
            books.evict_all(self._state)
            return action()
        except DriverShortageError as error:
            self._refusal = str(error)
            return None

    def error(self) -> OutOfMemoryError:
        headline = f"Cannot allocate {format_size(self._nbytes)} of device memory."
        if self._refusal:
            headline += f" The driver said: {self._refusal}"
        return _error(self._engine, headline, self._nbytes)


class _CommandShortage(_DeviceShortage[tuple[T]]):
    """A driver that allocates lazily has refused a command."""

    def __init__(self, engine: Engine, enqueue: Callable[[], T], nbytes: int) -> None:
        super().__init__(engine, nbytes)
        self._enqueue = enqueue
        self._refusal = "out of memory"

    def attempt(self) -> tuple[T] | None:
        return self._try_with_empty_cache(lambda: (self._enqueue(),))

    def last_resort(self) -> bool:
        return refit(self._state, None)


class _BlockShortage(_DeviceShortage[bool]):
    """No block could be had for a request."""

    def __init__(self, engine: Engine, shortfall: Shortfall) -> None:
        super().__init__(engine, shortfall.nbytes)
        self._shortfall = shortfall
        self._takes_busy = False

    def settle(self) -> None:
        super().settle()
        self._takes_busy = True

    def attempt(self) -> bool | None:
        self._refusal = None
        try:
            self._engine.refresh()
            return self._take_block()
        except DriverShortageError:
            return self._try_with_empty_cache(self._take_block)

    def _take_block(self) -> bool | None:
        return self._shortfall.attempt(self._takes_busy) or None

    def is_worth_waiting(self) -> bool:
        return super().is_worth_waiting() or refit_must_wait(self._state, self._nbytes)

    def last_resort(self) -> bool:
        return refit(self._state, self._nbytes)
