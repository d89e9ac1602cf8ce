"""Linear device memory, and views of it."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager

import pyopencl as cl
import pyopencl.array

from ..engine.handles import offset_of, require_alive, root_of, view_of
from ..errors import ArgumentError
from ..layout import Shape, describe_layout
from . import borrowing
from .handle import Events, Fillable
from .ladder import sheds_frames
from .resizing import resize


class Buffer(Fillable):
    """Pooled device memory in C order. A context manager that releases it."""

    __slots__ = ()

    @sheds_frames
    def copy_from(
        self, other: Buffer, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Copy another buffer of the same shape and dtype, on the device."""
        engine = self._engine
        require_alive(self)
        if not isinstance(other, Buffer):
            raise ArgumentError(
                f"copy_from() needs a clmem.Buffer, not {type(other).__name__}. "
                "Use write() for a host array."
            )
        if not engine.owns(other):
            raise ArgumentError(
                "copy_from(): the source belongs to another pool. Use write(source.read())."
            )
        require_alive(other, "copy_from(): the source")
        if (other.shape, other.dtype) != (self.shape, self.dtype):
            raise ArgumentError(
                f"copy_from(): the source is {describe_layout(other.shape, other.dtype)}, but this "
                f"buffer is {describe_layout(self.shape, self.dtype)}. "
                "Shapes and dtypes must be equal: slice for a part."
            )
        distance = abs(offset_of(self) - offset_of(other))
        if root_of(self) is root_of(other) and distance < self.nbytes:
            # OpenCL refuses to copy between ranges that overlap.
            queue = self.queue if queue is None else queue
            with engine.allocate(Buffer, self.shape, self.dtype, queue) as spare:
                engine.copy(spare, other, queue, wait_for)
                engine.copy(self, spare, queue, None)
        else:
            engine.copy(self, other, queue, wait_for)

    @sheds_frames
    def resize(self, shape: Shape, *, preserve: bool = True) -> None:
        """Change the shape in place. Keeps the leading bytes if `preserve`, and kills views."""
        resize(self._engine, self, shape, preserve)

    def borrow(
        self, queue: cl.CommandQueue | None = None
    ) -> AbstractContextManager[pyopencl.array.Array]:
        """Give a ``pyopencl.array.Array`` on this memory. The block is one write on `queue`."""
        return borrowing.borrow(self._engine, self, queue)

    def __getitem__(self, rows: slice) -> Buffer:
        """Return a view along the first axis."""
        require_alive(self)
        shape, dtype = self.shape, self.dtype
        try:
            start, stop, step = slice.indices(rows, shape[0])
        except (IndexError, TypeError, ValueError):
            step = 0
        if step != 1:
            raise ArgumentError(
                f"A view takes a slice of the first axis with no step, such as buffer[2:10], "
                f"not {rows!r} of {describe_layout(shape, dtype)}."
            )
        offset = start * math.prod(shape[1:]) * dtype.itemsize
        return view_of(View, self, offset, (max(0, stop - start), *shape[1:]), dtype)


class View(Buffer):
    """Some rows of a buffer. It is ordered as its whole parent, and dies with it."""

    __slots__ = ()

    def resize(self, shape: Shape, *, preserve: bool = True) -> None:
        raise ArgumentError("A view cannot be resized. Resize its parent, or take another slice.")
