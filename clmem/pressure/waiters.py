"""Keeps later requests behind the oldest one that is waiting for memory."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable

from ..engine import now

# Later requests pass once nothing has been released for this long. Their threads may hold the very
# memory that the oldest is waiting for.
QUIET_SECONDS = 0.1
# A request that is queued looks this often at whether anything is still being released.
_LOOK_SECONDS = 0.01


class Waiter:
    """One request in `waiters`, the list of those that are short of one kind of memory.

    `load` gives a number that falls whenever memory comes closer to being free. After `timeout`
    seconds, the request no longer minds the others.
    """

    def __init__(self, waiters: list[Waiter], load: Callable[[], int], timeout: float) -> None:
        self._waiters, self._load = waiters, load
        self._deadline = now() + timeout
        self.thread = threading.get_ident()
        # A request from a hook, a finalizer or a signal handler holds up the one it interrupts.
        self._is_nested = any(other.thread == self.thread for other in list(waiters))
        self._lowest_load = math.inf
        self._blocks_until = 0.0
        # Released to wake it. Unlike an Event, a bare lock is safe in finalizers and under Ctrl-C.
        self._sleep = threading.Lock()
        self._sleep.acquire()

    def has_turn(self) -> bool:
        if self._is_nested or now() >= self._deadline:
            return True
        oldest = self._waiters[0]
        return oldest is self or oldest.lets_pass(self._load())

    def wait_for_turn(self) -> None:
        while not self.has_turn():
            remaining = max(0, self._deadline - now())
            self._sleep.acquire(timeout=min(remaining, _LOOK_SECONDS))

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has been woken already.
            self._sleep.release()

    def lets_pass(self, load: int) -> bool:
        time = now()
        if load < self._lowest_load:
            self._lowest_load, self._blocks_until = load, time + QUIET_SECONDS
        elif time > self._blocks_until + QUIET_SECONDS:
            # Requests that pass raise the load, and their releases lower it again. If that stopped
            # the passing at once, a thread would get only one request through per QUIET_SECONDS.
            # So a fall is measured from the present load only after that much time of passing.
            self._lowest_load = load
        return time >= self._blocks_until
