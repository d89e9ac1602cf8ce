"""The futures of `fetch`, which the worker completes."""

from __future__ import annotations

import atexit
import contextlib
import math
import operator
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..engine import Read, is_forked, wait_in_exit_handler
from ..errors import DeviceError
from .callbacks import call_in_background, is_in_callback, wait_for_those_due

# Where events get no callbacks, the worker polls. It pauses for this share of the time since a
# future was last made or completed,
_LOOK_SHARE = 1 / 4
# and at least this long.
_SOONEST_LOOK = 200e-6

# The futures that are not done. The value says whether the worker must poll for it.
outstanding: dict[Fetch, bool] = {}
# When the last one was made or completed.
_news_at = -math.inf


class _Condition(threading.Condition):
    """The standard one is entered in Python code, where Ctrl-C can leave it locked for good."""

    __enter__: Any = property(operator.attrgetter("_lock.__enter__"))
    __exit__: Any = property(operator.attrgetter("_lock.__exit__"))


class Fetch(Future[NDArray[Any]]):
    """The array of a read that has started, and so cannot be cancelled. It can be awaited."""

    def __init__(self, read: Read, is_polled: bool) -> None:
        global _news_at
        super().__init__()
        self._read, self._condition = read, _Condition()
        # What is to be called once it is done. Future's own list is lost if Ctrl-C comes just as
        # the outcome is set. This one is left for the worker.
        self._calls: deque[Callable[[], object]] = deque()
        self._calls_lock = threading.RLock()
        # Whether it has a callback, and one that another callback has added.
        self._has_callback = self._is_chained = False
        self.set_running_or_notify_cancel()
        outstanding[self], _news_at = is_polled, time.perf_counter()

    def result(self, timeout: float | None = None) -> NDArray[Any]:
        if timeout is None:
            self._complete()
        try:
            return super().result(timeout)
        finally:
            del self  # The future holds its error, whose traceback holds this frame.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None:
            self._complete()
        return super().exception(timeout)

    def add_done_callback(self, fn: Callable[[Future[NDArray[Any]]], object]) -> None:
        # Once the future is done, this calls `fn` at once, and logs what it raises.
        add = super().add_done_callback
        if self.done():
            add(fn)
        else:
            self._has_callback = True
            self._is_chained |= is_in_callback()
            self._when_done(partial(call_in_background, partial(add, fn)))

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        import asyncio  # It is slow to load, and whoever awaits has done that.

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(has_ended.set)

        if not self.done():
            loop, has_ended = asyncio.get_running_loop(), asyncio.Event()
            self._when_done(wake)  # Not behind the user's callbacks.
            yield from has_ended.wait().__await__()
        try:
            return self.result()
        finally:
            del self

    def _when_done(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        if self.done():
            self._make_calls()

    def _make_calls(self) -> None:
        """Return only once all are made, also those that another thread has begun."""
        with self._calls_lock, contextlib.suppress(IndexError):
            while True:
                self._calls.popleft()()

    def _complete(self) -> None:
        """Wait for the read. Any thread may, and the first to see its end sets the outcome."""
        global _news_at
        if self not in outstanding:
            return
        with contextlib.suppress(InvalidStateError):
            try:
                self.set_result(self._read.result())
            except DeviceError as error:
                self.set_exception(error.with_traceback(None))
        self._make_calls()
        outstanding.pop(self, None)
        _news_at = time.perf_counter()

    def _complete_if_over(self, waits: bool) -> None:
        with contextlib.suppress(DeviceError):  # The driver has refused to say.
            if not self._read.is_over():
                return
            if waits or not self._is_locked():
                self._complete()
            else:
                outstanding[self] = True

    def _is_locked(self) -> bool:
        """Ctrl-C in concurrent.futures.wait can leave a lock of `set_result` held for good."""
        waiters: list[Any] = list(self._waiters)
        for condition in (self._condition, *(waiter.event._cond for waiter in waiters)):
            if not condition.acquire(blocking=False):
                return True
            condition.release()
        return False


def complete_ended(*, waits: bool = True) -> None:
    """Complete the futures whose reads have ended. Unless it `waits`, locked ones are left."""
    for future in list(outstanding):
        Fetch._complete_if_over(future, waits)


@atexit.register
def _run_last_callbacks() -> None:
    """A callback may be saving its result, or fetch the next. A daemon's later ones don't count."""
    awaited = [future for future in list(outstanding) if future._has_callback]
    while not is_forked():
        are_done = not awaited or _await_at_exit(awaited)
        wait_for_those_due()
        awaited = [future for future in list(outstanding) if future._is_chained]
        if not (are_done and awaited):
            return


def _await_at_exit(futures: list[Fetch]) -> bool:
    def are_done() -> bool:
        complete_ended(waits=False)
        return not any(future in outstanding for future in futures)

    try:
        return wait_in_exit_handler(are_done)
    except DeviceError:  # A driver that refuses calls runs nothing either.
        return False


def seconds_to_next_look() -> float:
    """Return the seconds after which a look is due for the futures that are polled."""
    if not any(list(outstanding.values())):
        return math.inf
    return max(_SOONEST_LOOK, (time.perf_counter() - _news_at) * _LOOK_SHARE)
