"""Words an OutOfMemoryError, and keeps it from holding memory itself."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ..errors import OutOfMemoryError
from ..stats import Stats
from ..units import format_size

P = ParamSpec("P")
T = TypeVar("T")


def out_of_memory(
    headline: str, requested: int, limit: int, stats: Stats, holders: list[str], advice: str
) -> OutOfMemoryError:
    spilled = f" {format_size(stats.spilled_bytes)} is spilled." if stats.spilled_bytes else ""
    lines = [
        headline,
        (
            f"Of a limit of {format_size(limit)}, {format_size(stats.live_bytes)} is live, "
            f"{format_size(stats.pending_bytes)} pending and {format_size(stats.idle_bytes)} idle."
            + spilled
        ),
        *holders,
        advice,
    ]
    return OutOfMemoryError("\n".join(lines), requested, limit, stats)


def clears_frames(method: Callable[P, T]) -> Callable[P, T]:
    """Keep an OutOfMemoryError's traceback from holding the buffers that the call was given."""

    @functools.wraps(method)
    def clearing(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except OutOfMemoryError as error:
            traceback.clear_frames(error.__traceback__)
            del args, kwargs
            raise

    return clearing
