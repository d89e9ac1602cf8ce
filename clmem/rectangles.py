"""Cuts a copy between two strided arrays into the fewest of OpenCL's rectangle copies."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from .strides import Sizes, merged_axes

# NVIDIA's copies take no longer pitch.
_LONGEST_PITCH = (1 << 31) - 1


class Cut(NamedTuple):
    """Each axis is an extent, and its strides in the first and in the second array."""

    # The bytes of one row.
    width: int
    # None, one or two axes that the driver loops over: rows, and then slices.
    inner: tuple[Sizes, ...]
    # There is one rectangle for each position on these.
    outer: tuple[Sizes, ...]


def cut(shape: Sizes, itemsize: int, first: Sizes, second: Sizes) -> Cut:
    """Return the rectangles of a shape with no zero in it, given the two arrays' strides."""
    axes, width = merged_axes(shape, first, second), itemsize
    if axes and axes[-1][1:] == (itemsize, itemsize):
        width *= axes.pop()[0]
    rows = [axis for axis in axes if all(width <= pitch <= _LONGEST_PITCH for pitch in axis[1:])]
    choices: list[tuple[Sizes, ...]] = [(), *((axis,) for axis in rows)]
    choices += [pair for pair in itertools.permutations(rows, 2) if _are_rows_and_slices(*pair)]
    inner = max(choices, key=_count)
    return Cut(width, inner, tuple(axis for axis in axes if axis not in inner))


def _are_rows_and_slices(rows: Sizes, slices: Sizes) -> bool:
    pitches = zip(rows[1:], slices[1:], strict=True)
    return all(outer >= rows[0] * inner and outer % inner == 0 for inner, outer in pitches)


def _count(axes: tuple[Sizes, ...]) -> int:
    return math.prod(axis[0] for axis in axes)
