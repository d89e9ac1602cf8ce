"""What the recovery ladder does, step by step, when device memory is short."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .blocks import Block, Lease
from .driver import DriverShortageError
from .errors import OutOfMemoryError
from .ordering import is_in_use
from .pressure import Shortage, out_of_memory
from .refitting import never_used, refit, worth_moving
from .report import biggest_holders
from .sizes import format_size
from .stats import Stats

if TYPE_CHECKING:
    from .allocator import Request
    from .core import Core

T = TypeVar("T")

_ADVICE = (
    "Release buffers sooner, work in smaller pieces, raise `limit`, "
    "or set `timeout` to wait for other threads."
)


def _error(core: Core, headline: str, requested: int, advice: str = _ADVICE) -> OutOfMemoryError:
    holders = core.locked(biggest_holders, core, 3)
    return out_of_memory(headline, requested, core.cache.limit, core.stats(), holders, advice)


def never_fits(core: Core, nbytes: int) -> OutOfMemoryError:
    largest = core.cache.largest
    if largest == core.cache.limit:
        cause, advice = "the pool's limit", "Work in smaller pieces, or raise `limit`."
    else:
        cause, advice = "the device's largest allocation", "Split it into several buffers."
    headline = (
        f"{format_size(nbytes)} ({nbytes:,} bytes) can never be allocated: "
        f"{cause} is {format_size(largest)} ({largest:,} bytes)."
    )
    return _error(core, headline, nbytes, advice)


class _DeviceShortage(Shortage[T]):
    def __init__(self, core: Core, nbytes: int) -> None:
        self._core = core
        self._cache = core.cache
        self._nbytes = nbytes
        # What the driver said, if it was the driver that refused last, and not the limit.
        self._refusal: str | None = None

    def stats(self) -> Stats:
        return self._core.stats()

    def settle(self) -> None:
        self._core.trimmer.settle(lambda: not self._cache.pending)

    def shortfall(self) -> int:
        if self._refusal:
            return self._nbytes
        return self._cache.live + self._cache.pending + self._nbytes - self._cache.limit

    def is_worth_waiting(self) -> bool:
        core, stats = self._core, self.stats()
        core.locked(core.tracker.flush)
        if not stats.pending_bytes:
            return False
        if self._refusal:
            # The driver does not say how much is missing. A little may do, but is not worth a
            # wait behind a gate.
            return stats.pending_bytes >= self._nbytes or not core.locked(core.tracker.held_back)
        return stats.live_bytes + self._nbytes <= self._cache.limit

    def _try_with_empty_cache(self, action: Callable[[], T | None]) -> T | None:
        try:
            self._core.refresh()
            self._core.locked(self._core.trimmer.evict, 0)
            return action()
        except DriverShortageError as error:
            self._refusal = str(error)
            return None

    def _refit(self, blocks: list[Block]) -> bool:
        for block in blocks:
            self._core.locked(refit, self._core, block)
        return bool(blocks)

    def error(self) -> OutOfMemoryError:
        headline = f"Cannot allocate {format_size(self._nbytes)} of device memory."
        if self._refusal:
            headline += f" The driver said: {self._refusal}"
        return _error(self._core, headline, self._nbytes)


class LateShortage(_DeviceShortage[T]):
    """A driver that allocates lazily has refused a command."""

    def __init__(self, core: Core, enqueue: Callable[[], T], nbytes: int) -> None:
        super().__init__(core, nbytes)
        self._enqueue = enqueue
        self._refusal = "out of memory"

    def attempt(self) -> T | None:
        return self._try_with_empty_cache(self._enqueue)

    def last_resort(self) -> bool:
        return self._refit(self._core.locked(never_used, self._core))


class BlockShortage(_DeviceShortage[Lease]):
    """No block could be had for a request."""

    def __init__(self, core: Core, request: Request) -> None:
        super().__init__(core, request.least)
        self._request = request
        self._has_settled = False

    def settle(self) -> None:
        super().settle()
        self._has_settled = True

    def attempt(self) -> Lease | None:
        core, allocator, request = self._core, self._core.allocator, self._request
        self._refusal = None
        try:
            core.refresh()
            lease = allocator.grow(request, exact=True)
        except DriverShortageError:
            lease = self._try_with_empty_cache(lambda: allocator.grow(request, exact=True))
        if lease is None and self._has_settled:
            return core.locked(allocator.reuse_any, request)
        return lease

    def is_worth_waiting(self) -> bool:
        if super().is_worth_waiting():
            return True
        core = self._core
        return core.locked(lambda: any(map(is_in_use, worth_moving(core, self._nbytes))))

    def last_resort(self) -> bool:
        return self._refit(self._core.locked(worth_moving, self._core, self._nbytes))
