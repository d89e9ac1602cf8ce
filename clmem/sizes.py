"""Byte counts: reading and rounding them."""

from __future__ import annotations

import operator
import re
from fractions import Fraction
from typing import SupportsIndex

from .errors import ArgumentError

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(value: SupportsIndex | str, name: str) -> int:
    """Return `value` in bytes. `name` is the parameter to blame."""
    if isinstance(value, str):
        if match := _SIZE.fullmatch(value):
            number, prefix, binary = match.groups()
            power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
            return int(Fraction(number) * (1024 if binary else 1000) ** power)
    elif isinstance(value, float):
        if value >= 0 and value.is_integer():
            return int(value)
    elif not isinstance(value, bool):
        try:
            if (count := operator.index(value)) >= 0:
                return count
        except TypeError:
            pass
    raise ArgumentError(
        f"{name}={value!r} is not a size. "
        "Give a whole, non-negative number of bytes, or text such as '512MiB' or '2 GB'."
    )


def round_up(nbytes: int, multiple: int) -> int:
    return -(-nbytes // multiple) * multiple
