"""2-D and 3-D memory whose rows start at aligned addresses."""

from __future__ import annotations

import math
from typing import Any

import pyopencl as cl

from .blocks import Block
from .driver import read_rectangle, write_rectangle
from .errors import ArgumentError
from .fill import fill, value_bytes
from .handle import Events, Handle, Waits
from .layout import Layout
from .pressure import sheds_frames
from .sizes import round_up


def pitch_for(layout: Layout, alignment: int) -> int:
    if len(layout.shape) not in (2, 3):
        raise ArgumentError(
            f"pitched() needs a shape of (rows, columns) or (slices, rows, columns), "
            f"not {layout.shape}. Use empty() for other shapes."
        )
    # A whole number of elements too, so that kernels can index with pitch // itemsize.
    itemsize = layout.dtype.itemsize
    return round_up(layout.shape[-1] * itemsize, math.lcm(alignment, itemsize))


class Pitched(Handle):
    """Rows that lie `pitch` bytes apart. Slices follow each other with no further gap."""

    __slots__ = ("_pitch",)
    _pitch: int

    @property
    def pitch(self) -> int:
        """The bytes from the start of one row to the start of the next."""
        return self._pitch

    @sheds_frames
    def fill(
        self, value: Any, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Set every element to `value`."""
        self._block()
        pattern = value_bytes(value, self.dtype)
        gates = self._core.queues.gates(wait_for, "fill()")
        fill(self, self._layout, self._timeline_for(queue), pattern, self._extent(), gates)

    def _extent(self) -> int:
        return math.prod(self.shape[:-1]) * self._pitch

    def _rectangle(self, block: Block) -> tuple[tuple[int, ...], ...]:
        """Return the origins on the device and the host, the region, and the two pitches."""
        row_bytes, rows = self.shape[-1] * self.dtype.itemsize, math.prod(self.shape[:-1])
        return (block.start, 0), (0, 0), (row_bytes, rows), (self._pitch,), (row_bytes,)

    def _copy_in(
        self, queue: cl.CommandQueue, waits: Waits, block: Block, source: Any, at: int
    ) -> Any:
        return write_rectangle(queue, block.memory, source, *self._rectangle(block), waits, False)

    def _copy_out(self, queue: cl.CommandQueue, waits: Waits, block: Block, target: Any) -> Any:
        return read_rectangle(queue, block.memory, target, *self._rectangle(block), waits, False)
