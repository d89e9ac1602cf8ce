"""Check mode: an engine that guards what it hands out, and looks after each use of it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..devices.traits import Traits
from ..engine import (
    Engine,
    Handle,
    ImageType,
    Launch,
    Lease,
    Read,
    as_array,
    capture_stack,
    drop_front_guard,
    is_forked,
    lines_of,
    whole_block,
)
from ..errors import ClosedError, UninitializedError
from ..memory.handle import released_on_error
from ..pressure.out_of_memory import clears_frames
from ..sizes import round_up
from .guards import LEAST_GUARD, POISON, Notes
from .inspector import Inspector
from .painter import paint

H = TypeVar("H", bound=Handle)


class CheckedEngine(Engine):
    def __init__(self, queue: cl.CommandQueue, traits: Traits, *settings: Any) -> None:
        guard = round_up(LEAST_GUARD, traits.alignment)
        super().__init__(queue, traits, *settings, guard=guard)  # type: ignore[misc]
        self._inspector = Inspector(2 * guard)
        self._serials = itertools.count()

    def allocate(
        self,
        cls: type[H],
        shape: Any,
        dtype: Any,
        queue: cl.CommandQueue | None,
        pitch: int = 0,
        image: ImageType | None = None,
        least: int = 0,
    ) -> H:
        self._inspector.inspect_returned(self)
        handle = super().allocate(cls, shape, dtype, queue, pitch, image, least)
        if handle.nbytes:
            notes = Notes(_call_site(), handle.dtype, next(self._serials), image is not None)
            with released_on_error(handle):
                paint(self, handle, notes, 0)
        return handle

    def lend(self, nbytes: int) -> Lease:
        self._review_loans()
        return self._painted(super().lend(nbytes), 0)

    def lend_plain(self, nbytes: int, flags: int, contents: NDArray[Any] | None) -> Lease | None:
        self._review_loans()
        loan = super().lend_plain(nbytes, flags, contents)
        return None if loan is None else self._painted(loan, 0 if contents is None else None)

    def clear(self, memory: Lease) -> None:
        """It gets poison instead."""

    def _review_loans(self) -> None:
        self._inspector.inspect_returned(self)
        self._inspector.review(self)

    def _painted(self, loan: Lease, poison_from: int | None) -> Lease:
        with released_on_error(loan):
            paint(self, loan, Notes(_call_site(), None, next(self._serials)), poison_from)
        return loan

    @clears_frames
    def upload(self, cls: type[H], value: Any, dtype: Any, queue: cl.CommandQueue | None) -> H:
        array = as_array(value, "upload()", dtype)
        handle = self.allocate(cls, array.shape, array.dtype, queue)
        with released_on_error(handle):
            self.write(handle, array, None, None)
        return handle

    @clears_frames
    def read(self, handle: Handle, out: Any, queue: Any, wait_for: Any) -> NDArray[Any]:
        _require_written(handle, "read(): the buffer")
        result = super().read(handle, out, queue, wait_for)
        self._inspector.inspect_returned(self)
        self._inspector.review(self)
        return result

    def begin_read(self, handle: Handle, queue: Any, wait_for: Any) -> Read:
        _require_written(handle, "The buffer that is read")
        return super().begin_read(handle, queue, wait_for)

    def transfer(
        self, handle: Handle, array: Any, queue: Any, wait_for: Any, to_device: bool
    ) -> cl.Event:
        if not to_device:
            _require_written(handle, "read_async(): the buffer")
        return super().transfer(handle, array, queue, wait_for, to_device)

    def copy(self, target: Handle, source: Handle, *rest: Any, **options: Any) -> Any:
        _require_written(source, "copy_from(): the source")
        return super().copy(target, source, *rest, **options)

    def copy_from_pool(
        self, target: Handle, source: Handle, queue: Any, wait_for: Any
    ) -> cl.Event | None:
        _require_written(source, "copy_from(): the source")
        return super().copy_from_pool(target, source, queue, wait_for)

    @clears_frames
    def submit(self, launch: Launch) -> cl.Event | None:
        parameters = launch.kernel._signature.parameters
        for position, handle in () if launch.is_empty else launch.passed.items():
            if not parameters[position].is_written:
                _require_written(handle, parameters[position].label)
        event = super().submit(launch)
        if launch.command is not None:
            # By now, temporaries have taken the place of some views.
            handles = [(parameters[position], handle) for position, handle in launch.passed.items()]
            # Of two arguments on one block, the one that the kernel may write takes the blame.
            handles.sort(key=lambda pair: not pair[0].is_written)
            labelled = [(parameter.label, handle) for parameter, handle in handles if handle.nbytes]
            self._inspector.inspect_returned(self)
            self._inspector.inspect_launch(self, launch.command, labelled, launch.queue_wrapper)
        return event

    def release_note(self, handle: Handle) -> str:
        notes = handle._notes
        origin = f"allocated at {notes.site} and " if notes else ""
        return f"It was {origin}released at {_call_site()}."

    def borrow(self, buffer: Handle, queue: cl.CommandQueue) -> Lease:
        notes = buffer._notes
        if notes is not None and whole_block(buffer)[1]:
            notes.begin_painting()
            drop_front_guard(buffer, queue)
            paint(self, buffer, notes, None)
        if notes is not None:
            notes.note_lender(buffer._root)
        return super().borrow(buffer, queue)

    def end_borrow(self, memory: Lease, queue: cl.CommandQueue, events: list[cl.Event]) -> None:
        super().end_borrow(memory, queue, events)
        self._inspector.inspect_lent(memory, queue, "A borrowed buffer")

    def resize_in_place(self, buffer: Handle, shape: Any, preserve: bool) -> bool:
        notes, before = buffer._notes, buffer.nbytes
        if notes is None:
            return super().resize_in_place(buffer, shape, preserve)
        was_painted = notes.begin_painting()
        fits = False
        try:
            fits = super().resize_in_place(buffer, shape, preserve)
        finally:
            if was_painted and not fits:
                notes.end_painting()
        if fits:
            kept = preserve and not buffer._is_unwritten
            paint(self, buffer, notes, min(before, buffer.nbytes) if kept else 0)
        return fits

    def move(self, buffer: Handle, spare: Handle, preserve: bool) -> None:
        old, new = buffer._notes, spare._notes
        if old is not None and new is not None:
            new.inherit_site(old)
        super().move(buffer, spare, preserve)

    def pinned_array(self, shape: Any, dtype: Any) -> NDArray[Any] | None:
        array = super().pinned_array(shape, dtype)
        if array is not None:
            array.reshape(-1).view(np.uint8).fill(POISON[0])
        return array

    def refresh(self) -> None:
        super().refresh()
        self._inspector.inspect_returned(self)
        super().refresh()

    def finish(self) -> None:
        self.refresh()
        super().finish()
        self._inspector.await_deferred(self.state)
        self._inspector.review(self)

    def close(self, waits: bool) -> None:
        if not waits or self.state.is_closed or is_forked():
            super().close(waits)
            return
        with contextlib.suppress(ClosedError):  # Another thread has closed it meanwhile.
            self._inspector.inspect_unreturned(self, "all")
            self._inspector.await_deferred(self.state)
        super().close(waits)
        self._inspector.review(self)

    def review_all(self, only_used: bool) -> None:
        """Look at the guards that are still to come, and at those of live lent buffers.

        With `only_used`, those are the ones that a command was seen to use since the last look.
        """
        self._inspector.review_all(self, "used" if only_used else "all")

    def on_damage(self, listener: Callable[[str, bool], None]) -> None:
        """Call it with the message on each damaged guard, and whether that is a lent buffer's."""
        self._inspector.add_listener(listener)


def _call_site() -> str:
    """Return the file and line of the innermost caller that is not clmem or pyopencl."""
    lines = lines_of(capture_stack()[:2])
    return f"{lines[0][0]}:{lines[0][1]}" if lines else "an unknown line"


def _require_written(handle: Handle, subject: str) -> None:
    notes = handle._notes
    if notes is not None and handle.nbytes and handle._is_unwritten:
        raise UninitializedError(
            f"{subject} is an input, but nothing has written to it.\nIt was allocated at "
            f"{notes.site}. Write to it first, or allocate it with zeros() or upload()."
        )
