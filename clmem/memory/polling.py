"""Waits for a condition that no single event stands for."""

from __future__ import annotations

import time
from collections.abc import Callable

# Each sleep is a small share of the time waited so far, which bounds the overshoot.
_SLEEP_SHARE = 1 / 16
_LONGEST_SLEEP = 0.002


def poll(is_done: Callable[[], object], timeout: float) -> bool:
    """Call `is_done` until it is true or `timeout` seconds have passed, and say which."""
    started = time.perf_counter()
    while not is_done():
        waited = time.perf_counter() - started
        if waited >= timeout:
            return False
        time.sleep(min(waited * _SLEEP_SHARE, _LONGEST_SLEEP))
    return True
