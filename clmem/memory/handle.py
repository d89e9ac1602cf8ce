"""What buffers, views, pitched memory and images share: a lifetime and transfers."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from typing import Any

import pyopencl as cl
from numpy.typing import ArrayLike, NDArray

from ..engine.handles import Handle, element_bytes
from ..errors import OutOfMemoryError
from .fill import fill, value_bytes
from .ladder import sheds_frames

Events = Iterable[cl.Event] | None


class DeviceMemory(Handle):
    """Pooled device memory. A context manager that releases it."""

    __slots__ = ()

    @sheds_frames
    def write(
        self, array: ArrayLike, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Copy in an array of the same shape and dtype. It is yours again on return."""
        self._engine.write(self, array, queue, wait_for)

    @sheds_frames
    def write_async(
        self, array: NDArray[Any], *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> cl.Event:
        """Start copying in a C-contiguous array. Leave it alone until the event has ended."""
        return self._engine.transfer(self, array, queue, wait_for, True)

    @sheds_frames
    def read_async(
        self, out: NDArray[Any], *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> cl.Event:
        """Start copying out to a C-contiguous array. Leave it alone until the event has ended."""
        return self._engine.transfer(self, out, queue, wait_for, False)


class Fillable(DeviceMemory):
    __slots__ = ()

    def fill(
        self, value: Any, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Set every element to `value`."""
        pattern = element_bytes(self, value) or value_bytes(value, self.dtype)
        try:
            fill(self._engine, self, pattern, queue, wait_for)
        except OutOfMemoryError as error:  # As `sheds_frames` does, without the cost of a call.
            traceback.clear_frames(error.__traceback__)
            del self
            raise
