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

import pyopencl as cl

from .driver import QUEUED, RUNNING, STATUS

# Sleeping costs at least 50 µs, so short waits spin.
_SPIN_SECONDS = 0.002
# Later, each sleep is a small share of the time waited so far, which bounds the overshoot.
_SLEEP_SHARE = 1 / 64
_LONGEST_SLEEP = 0.002

# Lets go of both the GIL and the processor, which `os.sched_yield` does not on older Pythons.
_step_aside: Callable[[], object] = (
    ctypes.CDLL(None).sched_yield if os.name == "posix" else functools.partial(time.sleep, 0)
)
_last_waiter = threading.get_ident()


def poll(is_done: Callable[[], object], timeout: float = math.inf, *, spin: bool = True) -> bool:
    """Call `is_done` until it is true or `timeout` seconds have passed, and say which."""
    started = time.perf_counter()
    while not is_done():
        waited = time.perf_counter() - started
        if waited >= timeout:
            return False
        if spin and waited < _SPIN_SECONDS:
            _step_aside()
        else:
            time.sleep(min(waited * _SLEEP_SHARE, _LONGEST_SLEEP))
    return True


def is_sole_waiter() -> bool:
    """Threads that all spin spend their time passing the GIL around, so only a lone one should."""
    global _last_waiter
    previous, _last_waiter = _last_waiter, threading.get_ident()
    return previous == _last_waiter


def ends_within(event: Any, turns: int) -> bool:
    """Watch an event closely for a few turns of a microsecond or two."""
    get_info = event.get_info
    try:
        while get_info(STATUS) > 0:
            if not (turns := turns - 1):
                return False
            _step_aside()
    except cl.Error:  # The caller's longer wait knows what to make of it.
        return False
    return True


def status_to_block_from(event: Any) -> int:
    """Return the earliest status at which this thread may call ``event.wait()``, or 0 for none."""
    thread = threading.current_thread()
    if thread.daemon:
        return 0
    if thread is not threading.main_thread():
        return QUEUED  # It gets no signals, and the interpreter waits for it at exit.
    # A copy that is under way ends soon, so blocking on it hardly delays Ctrl-C.
    return RUNNING if type(event) is cl.NannyEvent else 0
