"""The one recovery ladder, for device memory, pinned memory and the driver's own refusals."""

from __future__ import annotations

import functools
import gc
import math
import threading
import time
import traceback
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

from ..errors import ArgumentError, OutOfMemoryError
from ..sizes import format_size
from ..stats import Stats
from .polling import poll

P = ParamSpec("P")
T = TypeVar("T")

# While waiting for other threads, collect garbage and call the hooks again this often.
_RETRY_SECONDS = 0.25
# And this often while waiting for the device, which may be stuck.
_STALL_SECONDS = 1.0
# Other threads may take what a hook frees. This many such rounds in a row end the calls.
_FRUITLESS_ROUNDS = 100

_this_thread = threading.local()


class Hook:
    """A registered pressure hook."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = weakref.ref(hooks)

    def remove(self) -> None:
        """Stop calling the hook. Calling this again does nothing."""
        if hooks := self._hooks():
            hooks.remove(self)


class Hooks:
    """The hooks of one kind of memory, in the order in which they were added."""

    def __init__(self) -> None:
        self.registered: dict[Hook, Callable[[int], object]] = {}

    def add(self, call: Callable[[int], object]) -> Hook:
        if not callable(call):
            raise ArgumentError(
                f"on_pressure() needs a function of the missing bytes, not {type(call).__name__}."
            )
        hook = Hook(self)
        self.registered[hook] = call
        return hook

    def remove(self, hook: Hook) -> None:
        self.registered.pop(hook, None)


class Shortage(ABC, Generic[T]):
    """A request that memory is short for."""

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

    def settle(self) -> None:
        """Give commands that are about to end a moment, which is cheaper than any next step."""

    def last_resort(self) -> bool:
        """Make room by costly means, and return whether another attempt is worthwhile."""
        return False


def climb(shortage: Shortage[T], hooks: Hooks, timeout: float) -> T:
    """Evict, collect garbage, call the hooks, wait for the device, wait for threads, raise."""
    result: T | None = None

    def succeeds() -> bool:
        nonlocal result
        result = shortage.attempt()
        return result is not None

    def succeeds_soon() -> bool:
        shortage.settle()
        return succeeds()

    deadline = math.inf
    while not (succeeds() or succeeds_soon()):
        gc.collect()
        if succeeds() or succeeds_soon() or _call_hooks(shortage, hooks, succeeds_soon):
            break
        if _wait_for_device(shortage, succeeds):
            break
        # After a stall, the earlier steps get another turn.
        if shortage.is_worth_waiting() or shortage.last_resort():
            continue
        # What was worth waiting for may have ended just after the last attempt.
        if succeeds():
            break
        deadline = min(deadline, time.monotonic() + timeout)
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise shortage.error()
        if poll(succeeds, min(remaining, _RETRY_SECONDS)):
            break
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

    poll(is_over, _STALL_SECONDS)
    return has_succeeded


def _call_hooks(shortage: Shortage[T], hooks: Hooks, succeeds: Callable[[], bool]) -> bool:
    # A hook that allocates must not be called again from within itself.
    if not hooks.registered or getattr(_this_thread, "in_hook", False):
        return False
    for hook, call in list(hooks.registered.items()):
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
            if shortage.stats().live_bytes == before.live_bytes:
                # What the hook let go of may sit in a reference cycle.
                gc.collect()
                if succeeds():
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


def out_of_memory(
    headline: str, requested: int, limit: int, stats: Stats, holders: list[str], advice: str
) -> OutOfMemoryError:
    lines = [
        headline,
        (
            f"Of a limit of {format_size(limit)}, {format_size(stats.live_bytes)} is live, "
            f"{format_size(stats.pending_bytes)} pending and {format_size(stats.idle_bytes)} idle."
        ),
        *(["Biggest holders:", *holders] if holders else []),
        advice,
    ]
    return OutOfMemoryError("\n".join(lines), requested, limit, stats)


def sheds_frames(method: Callable[P, T]) -> Callable[P, T]:
    """Keep an OutOfMemoryError's traceback from holding the buffers that the call was given."""

    @functools.wraps(method)
    def shedding(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except OutOfMemoryError as error:
            traceback.clear_frames(error.__traceback__)
            del args, kwargs
            raise

    return shedding
