"""2-D and 3-D memory whose rows start at aligned addresses."""

from __future__ import annotations

import math

import pyopencl as cl
from numpy.typing import DTypeLike

from ..engine import Engine
from ..errors import ArgumentError
from ..layout import Shape, checked_layout
from ..sizes import round_up
from .handle import Fillable

# Far beyond any device, so a longer row is refused all the same.
_LONGEST_PITCH = 1 << 62


class Pitched(Fillable):
    """Rows that lie `pitch` bytes apart. Slices follow each other with no further gap."""

    __slots__ = ()

    @property
    def pitch(self) -> int:
        """The bytes from the start of one row to the start of the next."""
        return self._pitch

    def _empty_like(self) -> Pitched:
        return allocate_pitched(self._engine, self.shape, self.dtype, self.queue)


def allocate_pitched(
    engine: Engine, shape: Shape, dtype: DTypeLike, queue: cl.CommandQueue | None
) -> Pitched:
    extents, checked = checked_layout(shape, dtype)
    if len(extents) not in (2, 3):
        raise ArgumentError(
            f"pitched() needs a shape of (rows, columns) or (slices, rows, columns), "
            f"not {extents}. Use empty() for other shapes."
        )
    # A whole number of elements too, so that kernels can index with pitch // itemsize.
    multiple = math.lcm(engine.traits.alignment, checked.itemsize)
    pitch = min(round_up(extents[-1] * checked.itemsize, multiple), _LONGEST_PITCH)
    return engine.allocate(Pitched, extents, checked, queue, pitch=pitch)
