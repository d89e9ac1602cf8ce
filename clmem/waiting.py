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

from .driver import STATUS, status_of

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


def poll_event(event: Any, timeout: float) -> bool:
    """Like `poll`, for the end of one event. Its first turns are tighter, for small transfers."""
    get_info = event.get_info
    global _last_waiter
    # Threads that all spin spend their time passing the GIL around, so only a lone one does.
    waiter = threading.get_ident()
    is_alone, _last_waiter = waiter == _last_waiter, waiter
    try:
        for _ in range(_TIGHT_TURNS if is_alone else 0):
            if get_info(STATUS) <= 0:
                return True
            _step_aside()
    except cl.Error:
        pass  # `status_of` knows what to make of it.
    return poll(lambda: status_of(event) <= 0, timeout, spin=is_alone)


def may_block() -> bool:
    """Return whether this thread gets no signals, and is waited for at exit."""
    thread = threading.current_thread()
    return not (thread is threading.main_thread() or thread.daemon)
