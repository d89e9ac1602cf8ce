"""A launch's global size, local size and offset."""

from __future__ import annotations

from typing import Any

from .errors import ArgumentError
from .layout import integers

Sizes = tuple[int, ...]

LARGEST_SIZE = 2**63 - 1


def checked_geometry(
    name: str, global_size: Any, local_size: Any, global_offset: Any
) -> tuple[Sizes, Sizes | None, Sizes | None]:
    sizes = _sizes(name, "global_size", global_size, 0)
    local = None if local_size is None else _sizes(name, "local_size", local_size, 1)
    offset = None if global_offset is None else _sizes(name, "global_offset", global_offset, 0)
    for label, other in (("local_size", local), ("global_offset", offset)):
        if other is not None and len(other) != len(sizes):
            raise ArgumentError(
                f"{name}(): {label} {other} and global_size {sizes} differ in their dimensions."
            )
    return sizes, local, offset


def _sizes(name: str, label: str, value: Any, least: int) -> Sizes:
    if type(value) is tuple and 0 < len(value) <= 3:
        for size in value:
            if type(size) is not int or not least <= size <= LARGEST_SIZE:
                break
        else:
            return value
    sizes = integers(value)
    if not sizes or len(sizes) > 3 or min(sizes) < least or max(sizes) > LARGEST_SIZE:
        raise ArgumentError(
            f"{name}(): {label} must be one to three {'positive' if least else 'non-negative'} "
            f"integers, not {value!r}."
        )
    return sizes
