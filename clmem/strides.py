"""Where the elements of a strided array lie, and how `reshape` and `view` change that.

Strides and offsets are in bytes.
"""

from __future__ import annotations

import functools
import math
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import ArgumentError

Sizes = tuple[int, ...]


@functools.lru_cache(1024)
def c_strides(shape: Sizes, itemsize: int) -> Sizes:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= extent
    return tuple(reversed(strides))


def merged_axes(shape: Sizes, strides: Sizes) -> list[tuple[int, int]]:
    """Return the extents and strides of the fewest axes that visit the same elements in order."""
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides, strict=True):
        if extent == 1:
            continue
        if axes and axes[-1][1] == extent * stride:
            extent *= axes.pop()[0]
        axes.append((extent, stride))
    return axes


def completed_shape(shape: Sizes, wanted: Sizes) -> Sizes:
    """Return `wanted` with its -1 worked out, if it then has as many elements as `shape`."""
    size, known = math.prod(shape), math.prod(extent for extent in wanted if extent != -1)
    if wanted.count(-1) > 1 or any(extent < -1 for extent in wanted):
        raise ArgumentError(f"reshape(): only one extent of {wanted} may be negative, and be -1.")
    if (not known or size % known) if -1 in wanted else known != size:
        raise ArgumentError(f"reshape(): the {size} elements of {shape} don't make {wanted}.")
    return tuple(size // known if extent == -1 else extent for extent in wanted)


def reshaped_strides(shape: Sizes, strides: Sizes, itemsize: int, wanted: Sizes) -> Sizes | None:
    """Return the strides that give the same elements another shape, or None if there are none."""
    if 0 in shape:
        return c_strides(wanted, itemsize)
    axes, result = merged_axes(shape, strides), []
    left, stride = 1, itemsize
    for extent in reversed(wanted):
        if left == 1 and extent > 1:
            left, stride = axes.pop()
        if left % extent:
            return None
        result.append(stride)
        left, stride = left // extent, stride * extent
    return tuple(reversed(result))


def retyped(shape: Sizes, strides: Sizes, itemsize: int, wanted: int) -> tuple[Sizes, Sizes]:
    """Return the shape and the strides of the same bytes, as elements of `wanted` bytes."""
    if wanted == itemsize:
        return shape, strides
    problem = f"view(): elements of {itemsize} bytes cannot be seen as elements of {wanted}"
    if not shape:
        raise ArgumentError(f"{problem}, since there is no axis. Use reshape(1) first.")
    if strides[-1] != itemsize and shape[-1] != 1 and 0 not in shape:
        raise ArgumentError(f"{problem}, since the last axis has gaps or a step. Use copy() first.")
    if shape[-1] * itemsize % wanted:
        raise ArgumentError(f"{problem}, since the last axis has {shape[-1] * itemsize} bytes.")
    return (*shape[:-1], shape[-1] * itemsize // wanted), (*strides[:-1], wanted)


@functools.lru_cache(1024)
def overlap(first: tuple[Sizes, Sizes, int], second: tuple[Sizes, Sizes, int], gap: int) -> bool:
    """Return whether two arrays share a byte, if the second starts `gap` bytes after the first.

    Each is given as its shape, strides and item size.
    """
    origin = sys.maxsize // 2  # Far from both ends of the addresses, whichever way the strides go.
    return bool(np.shares_memory(_array_at(origin, *first), _array_at(origin + gap, *second)))


def _array_at(address: int, shape: Sizes, strides: Sizes, itemsize: int) -> NDArray[Any]:
    """Return an array with no memory behind it, which must never be read."""
    interface = {"data": (address, True), "shape": shape, "strides": strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": f"V{itemsize}"}))
