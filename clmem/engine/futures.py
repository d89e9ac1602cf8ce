"""The futures of `fetch`, which the worker completes."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from typing import Any

from numpy.typing import NDArray

from ..errors import DeviceError
from .callbacks import call_in_background
from .reads import Read

# Where events get no callbacks, the worker looks again after this share of the time without news,
_PATIENCE_SHARE = 1 / 4
# but no sooner than this.
_LEAST_PATIENCE = 200e-6

# The futures that are not done. The value says whether the worker must poll for it.
outstanding: dict[Fetch, bool] = {}
# When the last one was made or completed.
_news_at = -math.inf


class Fetch(Future[NDArray[Any]]):
    """The array of a read that has started, and so cannot be cancelled. It can be awaited."""

    def __init__(self, read: Read, is_polled: bool) -> None:
        global _news_at
        super().__init__()
        self._read = read
        self.set_running_or_notify_cancel()
        outstanding[self], _news_at = is_polled, time.monotonic()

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
        add(fn if self.done() else lambda _: call_in_background(lambda: add(fn)))

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        import asyncio  # It is slow to load, and whoever awaits has done that.

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(has_ended.set)

        if not self.done():
            loop, has_ended = asyncio.get_running_loop(), asyncio.Event()
            super().add_done_callback(wake)  # Not behind the user's callbacks.
            yield from has_ended.wait().__await__()
        try:
            return self.result()
        finally:
            del self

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
        outstanding.pop(self, None)
        _news_at = time.monotonic()

    def _complete_if_over(self) -> None:
        with contextlib.suppress(DeviceError):  # The driver has refused to say.
            if self._read.is_over():
                self._complete()


def complete_ended() -> None:
    """Complete the futures whose reads are known to have ended."""
    for future in list(outstanding):
        Fetch._complete_if_over(future)


def patience() -> float:
    """Return the seconds after which a look is due for the futures that are polled."""
    if not any(list(outstanding.values())):
        return math.inf
    return max(_LEAST_PATIENCE, (time.monotonic() - _news_at) * _PATIENCE_SHARE)
