"""Waiting that Ctrl-C can interrupt and that the interpreter can exit under.

``Event.wait()`` allows neither, so clmem polls wherever one of the two can happen.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from .driver import STATUS

# Sleeping costs at least 50 µs, so short waits spin.
_SPIN_SECONDS = 0.002
_TIGHT_TURNS = 100
# Later, each sleep is a small share of the time waited so far, which bounds the overshoot.
_SLEEP_SHARE = 1 / 64
_LONGEST_SLEEP = 0.002

# Lets go of both the GIL and the processor, which `os.sched_yield` does not on older Pythons.
_step_aside: Callable[[], object] = (
    ctypes.CDLL(None).sched_yield if os.name == "posix" else functools.partial(time.sleep, 0)
)


def poll(is_done: Callable[[], object], timeout: float = math.inf) -> bool:
    """Call `is_done` until it is true or `timeout` seconds have passed, and say which."""
    started = time.perf_counter()
    while not is_done():
        waited = time.perf_counter() - started
        if waited >= timeout:
            return False
        if waited < _SPIN_SECONDS:
            _step_aside()
        else:
            time.sleep(min(waited * _SLEEP_SHARE, _LONGEST_SLEEP))
    return True


def poll_event(event: Any, timeout: float) -> bool:
    """Like `poll`, for the end of one event. Its first turns are tighter, for small transfers."""
    get_info = event.get_info
    for _ in range(_TIGHT_TURNS):
        if get_info(STATUS) <= 0:
            return True
        _step_aside()
    return poll(lambda: get_info(STATUS) <= 0, timeout)


def may_block() -> bool:
    """Return whether this thread gets no signals, and is waited for at exit."""
    thread = threading.current_thread()
    return not (thread is threading.main_thread() or thread.daemon)
