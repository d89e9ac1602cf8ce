"""Releases together what was allocated together."""

from __future__ import annotations

import threading
from typing import Protocol, TypeVar

import pyopencl as cl
from numpy.typing import ArrayLike, DTypeLike

from ..engine import Handle, require_alive
from ..errors import ArgumentError, ClosedError
from ..layout import Shape
from ..pressure.out_of_memory import clears_frames
from .buffer import Buffer
from .image import Image
from .pitched import Pitched

H = TypeVar("H", bound=Handle)
Queue = cl.CommandQueue | None
Dtype = DTypeLike | None


class Allocator(Protocol):
    """The methods of a pool that a scope passes on."""

    def empty(self, shape: Shape, dtype: DTypeLike, *, queue: Queue) -> Buffer: ...
    def zeros(self, shape: Shape, dtype: DTypeLike, *, queue: Queue) -> Buffer: ...
    def empty_like(self, prototype: object, dtype: Dtype, *, queue: Queue) -> Buffer: ...
    def zeros_like(self, prototype: object, dtype: Dtype, *, queue: Queue) -> Buffer: ...
    def upload(self, array: ArrayLike, dtype: Dtype, *, queue: Queue) -> Buffer: ...
    def pitched(self, shape: Shape, dtype: DTypeLike, *, queue: Queue) -> Pitched: ...
    def image(self, shape: Shape, format: cl.ImageFormat, *, queue: Queue) -> Image: ...


class Scope:
    """Allocates as a pool does. On leaving its ``with`` block it releases all that it made."""

    def __init__(self, pool: Allocator) -> None:
        self._pool = pool
        self._lock = threading.RLock()
        self._handles: dict[Handle, None] = {}
        self._prune_above = 64
        self._has_ended = False

    def empty(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Buffer:
        """As `Pool.empty`."""
        return self._own(self._open().empty(shape, dtype, queue=queue))

    def zeros(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Buffer:
        """As `Pool.zeros`."""
        return self._own(self._open().zeros(shape, dtype, queue=queue))

    @clears_frames
    def empty_like(self, prototype: object, dtype: Dtype = None, *, queue: Queue = None) -> Buffer:
        """As `Pool.empty_like`."""
        return self._own(self._open().empty_like(prototype, dtype, queue=queue))

    @clears_frames
    def zeros_like(self, prototype: object, dtype: Dtype = None, *, queue: Queue = None) -> Buffer:
        """As `Pool.zeros_like`."""
        return self._own(self._open().zeros_like(prototype, dtype, queue=queue))

    @clears_frames
    def upload(self, array: ArrayLike, dtype: Dtype = None, *, queue: Queue = None) -> Buffer:
        """As `Pool.upload`."""
        return self._own(self._open().upload(array, dtype, queue=queue))

    def pitched(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Pitched:
        """As `Pool.pitched`."""
        return self._own(self._open().pitched(shape, dtype, queue=queue))

    def image(
        self, shape: Shape, format: cl.ImageFormat, *, queue: cl.CommandQueue | None = None
    ) -> Image:
        """As `Pool.image`."""
        return self._own(self._open().image(shape, format, queue=queue))

    def keep(self, buffer: H) -> H:
        """Let `buffer`, or the parent of a view, outlive the scope. Returns `buffer`."""
        self._open()
        if not isinstance(buffer, Handle):
            raise ArgumentError(f"keep() needs a buffer, not {type(buffer).__name__}.")
        require_alive(buffer)
        with self._lock:
            # One that the scope does not hold outlives it already.
            self._handles.pop(buffer._root, None)
        return buffer

    def __enter__(self) -> Scope:
        self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._has_ended = True
            handles, self._handles = self._handles, {}
        for handle in reversed(handles):
            handle.release()

    def _open(self) -> Allocator:
        if self._has_ended:
            raise ClosedError("This scope has ended. Use it inside its `with` block.")
        return self._pool

    def _own(self, handle: H) -> H:
        with self._lock:
            self._open()
            self._handles[handle] = None
            if len(self._handles) > self._prune_above:
                self._handles = {live: None for live in self._handles if live._is_alive}
                self._prune_above = 2 * len(self._handles) + 64
        return handle
