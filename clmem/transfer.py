"""Copies between host arrays and handles, by the fastest route that keeps the promises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from .driver import marker, sharing
from .errors import ArgumentError
from .host import array_of
from .layout import Layout, as_array, dtype_name
from .parcels import parcel_of
from .timeline import Command, Timeline

if TYPE_CHECKING:
    from .handle import Events, Handle

# Up to this size a write goes from a private copy, which costs less than staging or waiting.
_SMALL = 16 << 10
_SMALL_IF_SHARED = 128 << 10
# No more than this is staged at once, so that a huge array does not pin its own size.
_WINDOW = 64 << 20
_LARGEST_STAGED_READ = 256 << 20
# A loop that only writes is made to wait once about this much of its data is in flight.
_MOST_IN_FLIGHT = 128 << 20


class ResizedError(ArgumentError):
    """A call lost a race with a resize."""


def write(handle: Handle, value: Any, queue: cl.CommandQueue | None, wait_for: Events) -> None:
    layout = handle._layout
    array = as_array(value, "write()")
    handle._block()
    _check_match(layout, array, "write()")
    gates = () if wait_for is None else handle._core.queues.gates(wait_for, "write()")
    send(handle, layout, handle._timeline_for(queue), array, gates)


def send(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    array: NDArray[Any],
    gates: Sequence[cl.Event],
) -> None:
    """Write a checked array, and return once the caller may change it."""
    core, nbytes = handle._core, layout.nbytes
    stages = core.traits.has_own_memory
    if not nbytes:
        return
    if nbytes <= (_SMALL if stages else _SMALL_IF_SHARED):
        copy = array.tobytes()
        command = core.perform(
            nbytes, handle._enqueue, layout, timeline, True, handle._copy_in, (copy, 0), gates, None
        )
        if len(timeline.commands) * nbytes > _MOST_IN_FLIGHT:
            core.wait(command)
    elif stages and not (array.flags.c_contiguous and parcel_of(array)):
        _send_staged(handle, layout, timeline, array, gates)
    else:
        core.wait(_move(handle, layout, timeline, True, np.ascontiguousarray(array), gates))


def _send_staged(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    array: NDArray[Any],
    gates: Sequence[cl.Event],
) -> None:
    core = handle._core
    source = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    window = _WINDOW if handle._is_linear else layout.nbytes
    for start in range(0, layout.nbytes, window):
        part = source[start : start + window]
        owner = core.heap.allocate(len(part))
        if owner is None:
            core.wait(_move(handle, layout, timeline, True, source[start:], gates, start))
            return
        # The copy threads get views of the owner, so even after Ctrl-C the memory stays theirs.
        staging = np.asarray(owner)
        pieces = core.copier.copy(staging, part, in_pieces=handle._is_linear)
        for piece in pieces:
            command = _move(
                handle, layout, timeline, True, staging[piece], gates, start + piece.start
            )
            core.flush(command)
        del owner, staging, pieces
        if core.heap.pending > _MOST_IN_FLIGHT:
            core.wait(command)


def read(
    handle: Handle, out: NDArray[Any] | None, queue: cl.CommandQueue | None, wait_for: Events
) -> NDArray[Any]:
    core = handle._core
    block = handle._block()
    gates = () if wait_for is None else core.queues.gates(wait_for, "read()")
    timeline = handle._timeline if queue is None else core.queues.timeline(queue)
    if out is not None:
        _check_target(handle._layout, out, "read()")
    if core.checker is not None and handle.nbytes:
        core.checker.require_written(block, "read(): the buffer")
    while True:
        try:
            result = _receive(handle, handle._layout, timeline, out, gates)
        except ResizedError:
            continue
        if core.checker is not None:
            core.checker.review()
        return result


def _receive(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    out: NDArray[Any] | None,
    gates: Sequence[cl.Event],
) -> NDArray[Any]:
    core, nbytes = handle._core, layout.nbytes
    if out is None:
        wants_pinned = core.traits.has_own_memory
    else:
        _check_match(layout, out, "read()")
        is_direct = out.flags.c_contiguous and (nbytes <= _SMALL or parcel_of(out) is not None)
        wants_pinned = (
            core.traits.has_own_memory and not is_direct and nbytes <= _LARGEST_STAGED_READ
        )
    if wants_pinned and nbytes and (owner := core.heap.allocate(nbytes)):
        target = array_of(owner, layout)
    elif out is not None and out.flags.c_contiguous:
        target = out
    else:
        target = np.empty(layout.shape, layout.dtype)
    if nbytes:
        core.wait(_move(handle, layout, timeline, False, target, gates))
    if out is None or out is target:
        return target
    core.copier.assign(out, target)
    return out


def start(
    handle: Handle,
    array: NDArray[Any],
    queue: cl.CommandQueue | None,
    wait_for: Events,
    *,
    to_device: bool,
) -> cl.Event:
    core, layout = handle._core, handle._layout
    caller = "write_async()" if to_device else "read_async()"
    block = handle._block()
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"{caller} needs a NumPy array, not {type(array).__name__}.")
    (_check_match if to_device else _check_target)(layout, array, caller)
    if not array.flags.c_contiguous:
        raise ArgumentError(
            f"{caller} makes no copy, so the array must be C-contiguous. "
            f"Use np.ascontiguousarray, or {caller.replace('_async', '')}."
        )
    gates = core.queues.gates(wait_for, caller)
    timeline = handle._timeline_for(queue)
    if core.checker is not None and not to_device and layout.nbytes:
        core.checker.require_written(block, f"{caller}: the buffer")
    events: list[cl.Event] = []
    if layout.nbytes:
        command = _move(handle, layout, timeline, to_device, array, gates, events=events)
    else:
        call = sharing(marker, events)
        command = core.perform(0, core.tracker.enqueue, timeline, (), (), call, (), gates)
    core.flush(command)
    return events[0]


def _move(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    to_device: bool,
    array: NDArray[Any],
    gates: Sequence[cl.Event],
    at: int = 0,
    events: list[cl.Event] | None = None,
) -> Command:
    """Enqueue a copy from or to a contiguous array, and protect the array until it ends."""
    parcel = parcel_of(array)
    # Holding only a pinned array's bytes lets its heap see it as pending once it is dropped.
    memory = array if parcel is None else parcel.bytes_of(array)
    call: Any = handle._copy_in if to_device else handle._copy_out
    if events is not None:
        call = sharing(call, events)
    arguments = (memory, at) if to_device else (memory,)
    try:
        command = handle._core.perform(
            layout.nbytes,
            handle._enqueue,
            layout,
            timeline,
            to_device,
            call,
            arguments,
            gates,
            memory,
        )
        if parcel is not None:
            parcel.add_transfer(command)
    except KeyboardInterrupt:
        if parcel is not None:  # The copy may be on the queue already.
            parcel.transfers += timeline.unfinished()
        raise
    return command


def _check_target(layout: Layout, out: object, caller: str) -> None:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        found = "a read-only one" if isinstance(out, np.ndarray) else type(out).__name__
        raise ArgumentError(f"{caller}: out must be a writable NumPy array, not {found}.")
    _check_match(layout, out, caller)


def _check_match(layout: Layout, array: NDArray[Any], caller: str) -> None:
    if array.dtype != layout.dtype:
        raise ArgumentError(
            f"{caller}: the array holds {dtype_name(array.dtype)}, but the buffer holds "
            f"{dtype_name(layout.dtype)}. Convert it with array.astype(buffer.dtype)."
        )
    if array.shape != layout.shape:
        raise ArgumentError(
            f"{caller}: the array's shape is {array.shape}, but the buffer needs {layout.shape}. "
            "Reshape the array, or slice the buffer for a part."
        )
