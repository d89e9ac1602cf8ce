"""The one recovery ladder, for device memory, pinned memory and the driver's own refusals."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from ..engine import now, poll
from ..errors import OutOfMemoryError
from ..stats import Stats
from .collector import Collector
from .hooks import Hooks
from .waiters import Waiter

T = TypeVar("T")

# While waiting for other threads, collect garbage and call the hooks again this often.
_RETRY_SECONDS = 0.25
# And this often while waiting for the device, which may be stuck.
STALL_SECONDS = 1.0
# Other threads may take what a hook frees. This many such rounds in a row end the calls.
_FRUITLESS_ROUNDS = 100

_this_thread = threading.local()


class Shortage(ABC, Generic[T]):
    """A request that memory is short for."""

    # All the requests that are short of this kind of memory, oldest first.
    waiters: list[Waiter]

    @abstractmethod
    def attempt(self) -> T | None:
        """Evict what is in the way and try again."""

    @abstractmethod
    def stats(self) -> Stats: ...

    @abstractmethod
    def shortfall(self) -> int: ...

    @abstractmethod
    def is_worth_waiting(self) -> bool:
        """Return whether the end of commands in flight would make room."""

    @abstractmethod
    def error(self) -> OutOfMemoryError: ...

    def held_bytes(self) -> int:
        stats = self.stats()
        return stats.live_bytes + stats.spilled_bytes

    def load(self) -> int:
        """Return a number that falls with each release, and again as its commands end."""
        stats = self.stats()
        return 2 * stats.live_bytes + stats.pending_bytes

    def settle(self) -> None:
        """Give commands that are about to end a moment, which is cheaper than any next step."""

    def last_resort(self) -> bool:
        """Make room by costly means, and return whether another attempt is worthwhile."""
        return False


class Ladder:
    """Evict, collect garbage, call the hooks, wait for the device, move, wait for threads, raise.

    A request queues behind older ones for at most `queue_timeout` seconds, and waits for other
    threads to release something for at most `timeout`.
    """

    def __init__(self, timeout: float, queue_timeout: float) -> None:
        self.timeout, self._queue_timeout = timeout, queue_timeout
        self.hooks = Hooks()
        self._collector = Collector()

    def climb(self, shortage: Shortage[T]) -> T:
        waiters = shortage.waiters
        waiter = Waiter(waiters, shortage.load, self._queue_timeout)
        # Not in a context manager, whose exit Ctrl-C could cut short.
        try:
            if self._queue_timeout:
                waiters.append(waiter)
            result = self._climb(shortage, waiter)
        finally:
            if waiter in waiters:
                waiters.remove(waiter)
                for oldest in waiters[:1]:
                    oldest.wake()
        return result

    def _climb(self, shortage: Shortage[T], waiter: Waiter) -> T:
        result: T | None = None
        has_skipped = False

        def succeeds() -> bool:
            nonlocal result
            result = shortage.attempt()
            return result is not None

        def succeeds_soon() -> bool:
            shortage.settle()
            return succeeds()

        def succeeds_in_turn() -> bool:
            return waiter.has_turn() and succeeds()

        def collect(collector: Collector) -> bool:
            nonlocal has_skipped
            has_collected = collector.collect(shortage.held_bytes, insists=insists)
            has_skipped |= not has_collected
            return has_collected

        deadline, insists = math.inf, False
        while True:
            if not waiter.has_turn():
                deadline = min(deadline, now() + self.timeout)
                waiter.wait_for_turn()
            if succeeds() or succeeds_soon():
                break
            has_skipped = False
            if collect(self._collector) and (succeeds() or succeeds_soon()):
                break
            if _call_hooks(shortage, self.hooks, succeeds_soon, collect):
                break
            insists = insists and now() >= deadline
            if _wait_for_device(shortage, succeeds_in_turn):
                break
            # After a move or a stall, the earlier steps get another turn.
            if shortage.last_resort() or shortage.is_worth_waiting():
                continue
            deadline, insists = min(deadline, now() + self.timeout), True
            remaining = deadline - now()
            if remaining > 0:
                if poll(succeeds_in_turn, min(remaining, _RETRY_SECONDS)):
                    break
            elif succeeds():  # What was worth waiting for may have ended since the last attempt.
                break
            elif not has_skipped:
                raise shortage.error()
        assert result is not None
        return result


def _wait_for_device(shortage: Shortage[T], succeeds: Callable[[], bool]) -> bool:
    """Wait while commands in flight would make room, for a while, and return whether they did."""
    has_succeeded = False

    def is_over() -> bool:
        nonlocal has_succeeded
        is_worth_waiting = shortage.is_worth_waiting()
        has_succeeded = succeeds()
        return has_succeeded or not is_worth_waiting

    poll(is_over, STALL_SECONDS)
    return has_succeeded


def _call_hooks(
    shortage: Shortage[T],
    hooks: Hooks,
    succeeds: Callable[[], bool],
    collect: Callable[[Collector], bool],
) -> bool:
    # A hook that allocates must not be called again from within itself.
    if not hooks.registered or getattr(_this_thread, "in_hook", False):
        return False
    for hook, (call, collector) in list(hooks.registered.items()):
        fruitless = 0
        while hook in hooks.registered and fruitless < _FRUITLESS_ROUNDS:
            before = shortage.stats()
            try:
                _this_thread.in_hook = True
                call(max(1, shortage.shortfall()))
            finally:
                _this_thread.in_hook = False
            if succeeds():
                return True
            # What the hook let go of may sit in a reference cycle.
            is_unchanged = shortage.stats().live_bytes == before.live_bytes
            if is_unchanged and collect(collector) and succeeds():
                return True
            after = shortage.stats()
            if after.live_bytes < before.live_bytes:
                # If what it freed is only still busy, more calls would just empty the cache.
                if _wait_for_device(shortage, succeeds):
                    return True
                fruitless = 0
            elif after.allocations == before.allocations:
                break
            else:
                fruitless += 1
    return False
