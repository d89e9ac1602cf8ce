"""Waiting that Ctrl-C can interrupt and that the interpreter can exit under.

``Event.wait()`` allows neither, so clmem polls, and calls it only on an event that has ended.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import time
from collections.abc import Callable

# Sleeping costs at least 50 µs, so short waits spin.
_SPIN_SECONDS = 0.002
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
