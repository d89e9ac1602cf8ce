"""Runs users' done-callbacks in turn, on a thread that exists only while there are any."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable

# Guards `_calls`. Reentrant, because a finalizer may complete a future at any point.
_lock = threading.RLock()
# The first is running. While there is one, so is the thread.
_calls: deque[Callable[[], object]] = deque()


def call_in_background(call: Callable[[], object]) -> None:
    with _lock:
        _calls.append(call)
        if _calls[0] is not call:
            return
    try:
        # No daemon, so that the exit does not cut off a callback that is saving its result.
        threading.Thread(target=_run, name="clmem-callbacks", daemon=False).start()
    except RuntimeError:  # Some Pythons start no thread once the exit has begun.
        _run()


def _run() -> None:
    has_more = True
    while has_more:
        with contextlib.suppress(BaseException):  # Such as SystemExit: the others must still run.
            _calls[0]()
        with _lock:
            ended = _calls.popleft()
            has_more = bool(_calls)
        del ended  # Not under the lock: it may run finalizers.
