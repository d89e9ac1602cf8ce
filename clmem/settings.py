"""Checks the arguments of `Pool`, and fills in their defaults."""

from __future__ import annotations

import math
import numbers
import os

from .errors import ArgumentError
from .sizes import parse_size

_SWITCH = dict.fromkeys(("", "0", "false", "no", "off"), False)
_SWITCH |= dict.fromkeys(("1", "true", "yes", "on"), True)


def checked_limit(value: int | str | None, name: str) -> int | None:
    return None if value is None else parse_size(value, name)


def checked_timeout(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if isinstance(timeout, numbers.Real) and float(timeout) >= 0:
        return float(timeout)
    raise ArgumentError(f"timeout must be seconds, or None to wait for ever, not {timeout!r}.")


def is_checking(check: object) -> bool:
    if check is None:
        text = os.environ.get("CLMEM_CHECK", "")
        if text.strip().lower() not in _SWITCH:
            raise ArgumentError(f"CLMEM_CHECK is {text!r}. Set it to 1 or 0.")
        return _SWITCH[text.strip().lower()]
    if check not in (True, False):
        raise ArgumentError(f"check must be True, False or None, not {check!r}.")
    return bool(check)
