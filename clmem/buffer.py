"""Linear device memory, and views of it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from . import lending
from .blocks import NO_LEASE, Block
from .driver import read_buffer, write_buffer
from .errors import ArgumentError, Error, ReleasedError
from .fill import copy_range, fill, value_bytes
from .handle import Events, Handle, Waits
from .layout import Layout, Shape, layout_of
from .pressure import sheds_frames
from .resizing import resize
from .timeline import Command, Timeline

if TYPE_CHECKING:
    import pyopencl.array


class Buffer(Handle):
    """Pooled device memory in C order. A context manager that releases it."""

    __slots__ = ()
    _is_linear = _is_whole = True

    @sheds_frames
    def fill(
        self, value: Any, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Set every element to `value`."""
        layout = self._layout
        self._block()
        pattern = value_bytes(value, layout.dtype)
        gates = self._core.queues.gates(wait_for, "fill()")
        fill(self, layout, self._timeline_for(queue), pattern, layout.nbytes, gates)

    @sheds_frames
    def copy_from(
        self, other: Buffer, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Copy another buffer of the same shape and dtype, on the device."""
        core, layout = self._core, self._layout
        target = self._block()
        if not isinstance(other, Buffer):
            raise ArgumentError(
                f"copy_from() needs a clmem.Buffer, not {type(other).__name__}. "
                "Use write() for a host array."
            )
        if other._core is not core:
            raise ArgumentError(
                "copy_from(): the source belongs to another pool. Use write(source.read())."
            )
        source = other._block("copy_from(): the source")
        if (other.shape, other.dtype) != (layout.shape, layout.dtype):
            raise ArgumentError(
                f"copy_from(): the source is {other._layout}, but this buffer is {layout}. "
                "Shapes and dtypes must be equal: slice for a part."
            )
        gates = core.queues.gates(wait_for, "copy_from()")
        timeline = self._timeline_for(queue)
        if not layout.nbytes:
            return
        if core.checker:
            core.checker.require_written(source, "copy_from(): the source")
        if source is target and abs(self._position() - other._position()) < layout.nbytes:
            # OpenCL refuses to copy between ranges that overlap.
            with self._pool.empty(layout.shape, layout.dtype, queue=queue or self.queue) as spare:
                spare.copy_from(other, wait_for=gates)
                self.copy_from(spare, queue=queue)
        else:
            core.perform(layout.nbytes, self._enqueue_copy, other, timeline, gates)

    @sheds_frames
    def resize(self, shape: Shape, *, preserve: bool = True) -> None:
        """Change the shape in place. Keeps the leading bytes if `preserve`, and kills views."""
        layout = layout_of(shape, self.dtype)
        # A new object even for the same shape: views live only as long as the old one does.
        resize(self, Layout(layout.shape, layout.dtype), preserve)

    def borrow(
        self, queue: cl.CommandQueue | None = None
    ) -> AbstractContextManager[pyopencl.array.Array]:
        """Give a ``pyopencl.array.Array`` on this memory. The block is one write on `queue`."""
        return lending.borrow(self, queue)

    def __getitem__(self, rows: slice) -> Buffer:
        """Return a view along the first axis."""
        root = self._root()
        root_layout = root._layout
        layout = root_layout if root is self else self._layout
        self._block()
        try:
            start, stop, step = rows.indices(layout.shape[0])
        except (AttributeError, IndexError, TypeError, ValueError):
            step = 0
        if step != 1:
            raise ArgumentError(
                f"A view takes a slice of the first axis with no step, such as buffer[2:10], "
                f"not {rows!r} of {layout}."
            )
        part = Layout((max(0, stop - start), *layout.shape[1:]), layout.dtype)
        view = View._blank(self._pool, part, self._queue)
        view._parent, view._parent_layout, view._lease = root, root_layout, self._lease
        view._offset = self._position() + start * (layout.nbytes // max(1, layout.shape[0]))
        return view

    def _root(self) -> Buffer:
        return self

    def _enqueue_copy(
        self, other: Buffer, timeline: Timeline, gates: Sequence[cl.Event]
    ) -> Command:
        target, source = self._block(), other._block("copy_from(): the source")
        if self.nbytes != other.nbytes:
            raise ArgumentError("copy_from(): another thread resized a buffer during this call.")
        arguments = (target, self._position(), source, other._position(), self.nbytes)
        return self._core.tracker.enqueue(
            timeline, (source,), (target,), copy_range, arguments, gates
        )

    def _copy_in(
        self, queue: cl.CommandQueue, waits: Waits, block: Block, source: Any, at: int
    ) -> Any:
        at += block.start + self._position()
        return write_buffer(queue, block.memory, source, at, waits, False)

    def _copy_out(self, queue: cl.CommandQueue, waits: Waits, block: Block, target: Any) -> Any:
        at = block.start + self._position()
        return read_buffer(queue, block.memory, target, at, waits, False)


class View(Buffer):
    """Some rows of a buffer. It is ordered as its whole parent, and dies with it."""

    __slots__ = ("_offset", "_parent", "_parent_layout")
    _is_whole = False
    _offset: int
    _parent: Buffer
    _parent_layout: Layout

    @property
    def capacity_bytes(self) -> int:
        return self.nbytes if self._is_alive() else 0

    def release(self) -> None:
        """End this view. The parent keeps its memory."""
        if self._lease is not NO_LEASE:
            if self._core.checker is not None:
                self._write_epitaph(self._lease.block)
            self._lease = NO_LEASE
            # The view no longer keeps its parent from being collected.
            self._parent = _ORPHANAGE

    def __enter__(self) -> View:
        self._block()
        return self

    def resize(self, shape: Shape, *, preserve: bool = True) -> None:
        raise ArgumentError("A view cannot be resized. Resize its parent, or take another slice.")

    def _root(self) -> Buffer:
        return self._parent

    def _position(self) -> int:
        return self._offset

    def _is_alive(self) -> bool:
        parent = self._parent
        return super()._is_alive() and parent._is_alive() and parent._layout is self._parent_layout

    def _block(self, subject: str = "") -> Block:
        parent = self._parent
        block = super()._block(subject)
        if parent._lease is NO_LEASE or parent._layout is not self._parent_layout:
            raise self._dead_error(subject)
        return block

    def _dead_error(self, subject: str = "") -> Error:
        parent = self._parent
        if self._lease is NO_LEASE:
            return super()._dead_error(subject)
        if not parent._is_alive():
            return parent._dead_error(f"{subject or 'This'} is a view whose parent")
        return ReleasedError(
            f"{subject or 'This'} is a view of a buffer that was resized since. Slice it again."
        )


# The parent of released views.
_ORPHANAGE = object.__new__(Buffer)
_ORPHANAGE._lease, _ORPHANAGE._layout = NO_LEASE, layout_of(0, "u1")
