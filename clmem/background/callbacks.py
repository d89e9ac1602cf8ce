"""Runs users' done-callbacks in turn, on a thread that exists only while there are any."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable

# Guards the two below. Reentrant, because a finalizer may complete a future at any point.
_lock = threading.RLock()
_calls: deque[Callable[[], object]] = deque()
_runner: threading.Thread | None = None


def call_in_background(call: Callable[[], object]) -> None:
    global _runner
    with _lock:
        _calls.append(call)
        if _runner is not None and _runner.is_alive():
            return
        _runner = threading.Thread(target=_run, name="clmem-callbacks", daemon=True)
        try:
            _runner.start()
            return
        except RuntimeError:  # Some Pythons start no thread once the exit has begun.
            _runner = threading.current_thread()
    _run()


def is_in_callback() -> bool:
    return _runner is threading.current_thread()


def _run() -> None:
    while call := _next_call():
        with contextlib.suppress(BaseException):  # Such as SystemExit: the others must still run.
            call()
        del call  # Not under the lock: it may run finalizers.


def _next_call() -> Callable[[], object] | None:
    global _runner
    with _lock:
        if _runner is not threading.current_thread():  # Ctrl-C had cut its start short.
            return None
        if not _calls:
            _runner = None
        return _calls.popleft() if _calls else None


def wait_for_those_due() -> None:
    """Later ones must not count: a daemon may add them for ever."""
    runner = _runner
    if runner is not None and runner.is_alive():
        have_run = threading.Event()
        call_in_background(have_run.set)
        have_run.wait()
