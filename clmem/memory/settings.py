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


def check_queue(queue: object, device: object) -> None:
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise ArgumentError(
            f"Pool() takes a pyopencl.CommandQueue, not {type(queue).__name__}. "
            "Pass pyopencl.CommandQueue(context), device=..., or nothing to let clmem choose."
        )
    if queue is not None and device is not None:
        raise ArgumentError("Pool() takes a queue or a device, not both. A queue has its device.")


def checked(
    limit: int | str | None = None,
    host_limit: int | str | None = None,
    timeout: object = 0,
    check: object = None,
    spill: object = False,
) -> Settings:
    return Settings(
        None if limit is None else parse_size(limit, "limit"),
        _physical_memory() // 4 if host_limit is None else parse_size(host_limit, "host_limit"),
        _checked_timeout(timeout),
        is_checking(check),
        _checked_spill(spill),
    )


def _physical_memory() -> int:
    if sys.platform == "win32":
        kibibytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kibibytes))
        return kibibytes.value * 1024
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


def _checked_spill(spill: object) -> bool:
    if not isinstance(spill, bool | np.bool_ | int) or spill not in (True, False):
        raise ArgumentError(f"spill must be True or False, not {spill!r}.")
    return bool(spill)


def is_checking(check: object) -> bool:
    if check is None:
        text = os.environ.get("CLMEM_CHECK", "")
        if text.strip().lower() not in _SWITCH:
            raise ArgumentError(f"CLMEM_CHECK is {text!r}. Set it to 1 or 0.")
        return _SWITCH[text.strip().lower()]
    if check not in (True, False):
        raise ArgumentError(f"check must be True, False or None, not {check!r}.")
    return bool(check)
