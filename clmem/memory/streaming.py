"""Checks the arguments of `Pool.map`, whose loop is the engine's."""

from __future__ import annotations

import inspect
import numbers
import sys
from collections.abc import Callable, Generator, Iterable
from typing import Any

from ..engine import KernelFront, PoolFront, stream
from ..errors import ArgumentError


def map_items(
    pool: PoolFront[Any], step: Callable[..., object], items: Iterable[object], depth: int | None
) -> Generator[Any, None, None]:
    if not callable(step) or isinstance(step, KernelFront):
        raise ArgumentError(
            f"map() needs a Python function as its step, not {type(step).__name__}. "
            "Write one that runs the kernels, and returns the buffer to read."
        )
    is_count = isinstance(depth, numbers.Integral) and not isinstance(depth, bool)
    if depth is not None and not (is_count and depth >= 1):
        raise ArgumentError(f"map(): depth must be an integer from 1 up, or None, not {depth!r}.")
    try:
        source = iter(items)
    except TypeError as error:
        raise ArgumentError(f"map() needs an iterable of items: {error}.") from error
    return stream(pool, step, _spreads(step), source, min(depth or 0, sys.maxsize))


def _spreads(step: Callable[..., object]) -> bool:
    """Return whether an item's members are separate arguments: not if `step` needs just one."""
    try:
        parameters = inspect.signature(step).parameters.values()
    except (TypeError, ValueError):
        return False
    required = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    return len(required) != 1
