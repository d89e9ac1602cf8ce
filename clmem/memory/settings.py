"""Checks the arguments of `Pool`, and fills in their defaults."""

from __future__ import annotations

import ctypes
import math
import numbers
import os
import sys
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ..errors import ArgumentError
from ..sizes import parse_size

HOW_TO_PROFILE = (
    "Make the queue with properties=pyopencl.command_queue_properties.PROFILING_ENABLE."
)
_MOST_COPY_THREADS = 8
_SWITCH = dict.fromkeys(("", "0", "false", "no", "off"), False)
_SWITCH |= dict.fromkeys(("1", "true", "yes", "on"), True)


class Settings(NamedTuple):
    """Those that need no device. A `limit` of None stands for all of its memory."""

    limit: int | None
    host_limit: int
    timeout: float
    check: bool
    spill: bool
    track: bool
    profile: bool


def is_profiling(queue: cl.CommandQueue) -> bool:
    return bool(queue.properties & cl.command_queue_properties.PROFILING_ENABLE)


def check_queue(queue: object, device: object, profile: bool) -> None:
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise ArgumentError(
            f"Pool() takes a pyopencl.CommandQueue, not {type(queue).__name__}. "
            "Pass pyopencl.CommandQueue(context), device=..., or nothing to let clmem choose."
        )
    if queue is not None and device is not None:
        raise ArgumentError("Pool() takes a queue or a device, not both. A queue has its device.")
    if queue is not None and profile and not is_profiling(queue):
        raise ArgumentError(f"profile=True cannot add profiling to a given queue. {HOW_TO_PROFILE}")


def checked(
    limit: int | str | None = None,
    host_limit: int | str | None = None,
    timeout: object = 0,
    check: object = None,
    spill: object = False,
    track: object = None,
    profile: object = False,
) -> Settings:
    checks = switch("check", check)
    return Settings(
        None if limit is None else parse_size(limit, "limit"),
        _physical_memory() // 4 if host_limit is None else parse_size(host_limit, "host_limit"),
        _checked_timeout(timeout),
        checks,
        _checked_flag("spill", spill),
        switch("track", track) or checks,
        _checked_flag("profile", profile),
    )


def _physical_memory() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX, which starts with its own size. Its second eight bytes are the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def copy_threads() -> int:
    """Return how many threads share a large copy on the host, the calling one included."""
    if hasattr(os, "sched_getaffinity"):
        return min(_MOST_COPY_THREADS, len(os.sched_getaffinity(0)))
    return min(_MOST_COPY_THREADS, os.cpu_count() or 1)


def _checked_timeout(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if isinstance(timeout, numbers.Real) and float(timeout) >= 0:
        return float(timeout)
    raise ArgumentError(f"timeout must be seconds, or None to wait for ever, not {timeout!r}.")


def _checked_flag(name: str, value: object, choices: str = "True or False") -> bool:
    if not isinstance(value, np.bool_ | numbers.Real) or value not in (True, False):
        raise ArgumentError(f"{name} must be {choices}, not {value!r}.")
    return bool(value)


def switch(name: str, value: object = None) -> bool:
    """Return a setting that is read from the environment where it is None."""
    if value is not None:
        return _checked_flag(name, value, "True, False or None")
    variable = f"CLMEM_{name.upper()}"
    text = os.environ.get(variable, "")
    if text.strip().lower() not in _SWITCH:
        raise ArgumentError(f"{variable} is {text!r}. Set it to 1 or 0.")
    return _SWITCH[text.strip().lower()]
