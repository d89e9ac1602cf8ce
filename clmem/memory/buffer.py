"""Device memory in C order, and views of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import Any, NoReturn, SupportsIndex

import pyopencl as cl
import pyopencl.array
from numpy.typing import DTypeLike

from ..engine import Handle, are_alike, borrowing, indexed, require_alive, view_of
from ..errors import ArgumentError
from ..layout import Shape, checked_layout, integers
from ..pressure.out_of_memory import clears_frames
from ..strides import c_strides, completed_shape, reshaped_strides, retyped
from .handle import Events, Fillable, released_on_error
from .resizing import resize
from .values import assigned_array

Index = SupportsIndex | slice | EllipsisType


class Buffer(Fillable):
    """Pooled device memory in C order. A context manager that releases it."""

    __slots__ = ()

    @clears_frames
    def resize(self, shape: Shape, *, preserve: bool = True) -> None:
        """Change the shape in place. Keeps the bytes and adds zeros if `preserve`. Kills views."""
        resize(self._engine, self, shape, preserve)

    def borrow(
        self, queue: cl.CommandQueue | None = None
    ) -> AbstractContextManager[pyopencl.array.Array]:
        """Give a ``pyopencl.array.Array`` of the elements, at offset 0, for use on `queue`."""
        return borrowing(self, queue)

    def reshape(self, *shape: Shape) -> Buffer:
        """Return a view of another shape, with at most one -1. It never copies."""
        extents = integers(shape[0] if len(shape) == 1 else shape) if shape else None
        if extents is None:
            raise ArgumentError(f"reshape() needs integers, or one tuple of them, not {shape!r}.")
        old, strides, itemsize = self._geometry()
        new = completed_shape(old, extents)
        kept = reshaped_strides(old, strides, itemsize, new)
        if kept is None:
            raise ArgumentError(
                f"reshape(): no view of shape {new} has the elements of this view of shape {old}. "
                "Use .copy().reshape(...), whose writes don't reach the parent. "
                "A kernel takes the view as it is, and sees it flat."
            )
        return view_of(View, self, 0, new, self.dtype, kept)

    def view(self, dtype: DTypeLike) -> Buffer:
        """Return a view of the same bytes as another dtype. The last axis grows or shrinks."""
        inner, base = checked_layout((), dtype)
        element = c_strides((1, *inner), base.itemsize)
        if not element[0]:
            raise ArgumentError(f"view(): {dtype!r} has no bytes.")
        shape, strides = retyped(*self._geometry(), element[0])
        return view_of(View, self, 0, shape + inner, base, strides + element[1:])

    @clears_frames
    def copy(self, *, queue: cl.CommandQueue | None = None, wait_for: Events = None) -> Buffer:
        """Return a new buffer with these elements, on `queue` or else on this one's."""
        require_alive(self)
        queue = self.queue if queue is None else queue
        result = self._engine.allocate(Buffer, self.shape, self.dtype, queue)
        with released_on_error(result):
            self._engine.copy(result, self, queue, wait_for)
        return result

    def _empty_like(self) -> Buffer:
        return self._engine.allocate(Buffer, self.shape, self.dtype, self.queue)

    def item(self) -> Any:
        """Wait for the only element, and return it as a Python value."""
        if self.size != 1:
            raise ArgumentError(
                f"item() needs one element, but the shape is {self.shape}. Index it, or use read()."
            )
        return self.read().item()

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Buffer:
        """Return a view. The index is of integers, slices and ``...``."""
        return indexed(View, self, index)

    @clears_frames
    def __setitem__(self, index: Index | tuple[Index, ...], value: Any) -> None:
        """Copy device memory, write a host array or fill with one value."""
        view = self[index]
        if are_alike(value, view):
            self._engine.copy(view, value, None, None)
        elif isinstance(value, Handle | pyopencl.array.Array):
            view.copy_from(value)
        elif (array := assigned_array(value, view.shape, view.dtype)) is None:
            view.fill(value)
        else:
            view.write(array)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("A buffer with no axis has no length. Use item() for its value.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Buffer]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> NoReturn:
        raise ArgumentError("A buffer's values are on the device. Use `value in buffer.read()`.")

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())


class View(Buffer):
    """Some elements of a buffer. It is ordered as its whole parent, and dies with it."""

    __slots__ = ()

    def resize(self, shape: Shape, *, preserve: bool = True) -> None:
        raise ArgumentError("A view cannot be resized. Resize its parent, or take another slice.")
