"""Copies between host arrays and handles, by the fastest route that keeps the promises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from .completion import flush, wait
from .copies import copy, copy_array
from .driver import marker, sharing
from .errors import ArgumentError
from .host import array_of
from .layout import Layout, as_array, dtype_name
from .parcels import Role, parcel_of
from .staging import MOST_IN_FLIGHT, send_staged
from .timeline import Timeline

if TYPE_CHECKING:
    from .handle import Events, Handle

# Up to this size a write goes from a private copy, which costs less than staging or waiting.
_SMALL = 64 << 10
_SMALL_IF_SHARED = 128 << 10
# Between these sizes a read into an ordinary array goes through pinned memory.
_SMALL_READ = 16 << 10
_LARGEST_STAGED_READ = 256 << 20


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
        command = copy(handle, layout, timeline, True, array.tobytes(), None, gates)
        if len(timeline.commands) * nbytes > MOST_IN_FLIGHT:
            wait(core, command)
    elif stages and not (array.flags.c_contiguous and parcel_of(array)):
        send_staged(handle, layout, timeline, array, gates)
    else:
        wait(core, copy_array(handle, layout, timeline, True, np.ascontiguousarray(array), gates))


def read(
    handle: Handle, out: NDArray[Any] | None, queue: cl.CommandQueue | None, wait_for: Events
) -> NDArray[Any]:
    core, layout = handle._core, handle._layout
    block = handle._block()
    gates = () if wait_for is None else core.queues.gates(wait_for, "read()")
    timeline = handle._timeline if queue is None else core.queues.timeline(queue)
    nbytes, pins, role = layout.nbytes, core.traits.has_own_memory, Role.ARRAY
    if out is not None:
        role = Role.DOWNLOAD
        _check_target(layout, out, "read()")
        is_direct = out.flags.c_contiguous and (nbytes <= _SMALL_READ or parcel_of(out) is not None)
        pins = pins and not is_direct and nbytes <= _LARGEST_STAGED_READ
    if not nbytes:
        return np.empty(layout.shape, layout.dtype) if out is None else out
    if core.checker is not None:
        core.checker.require_written(block, "read(): the buffer")
    try:
        if pins and (owner := core.heap.allocate(nbytes, role=role)):
            parcel = owner.parcel
            command = copy(handle, layout, timeline, False, parcel.memory, parcel, gates)
            result = array_of(owner, layout)
        elif out is not None and out.flags.c_contiguous:
            result = out
            command = copy_array(handle, layout, timeline, False, out, gates)
        else:
            result = np.empty(layout.shape, layout.dtype)
            command = copy(handle, layout, timeline, False, result, None, gates)
    except ResizedError:
        return read(handle, out, queue, gates)
    wait(core, command)
    if core.checker is not None:
        core.checker.review()
    if out is None or out is result:
        return result
    core.copier.assign(out, result)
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
        command = copy_array(handle, layout, timeline, to_device, array, gates, events=events)
    else:
        call = sharing(marker, events)
        command = core.perform(0, core.tracker.enqueue, timeline, (), (), call, (), gates)
    flush(command)
    return events[0]


def _check_target(layout: Layout, out: object, caller: str) -> None:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        found = "a read-only one" if isinstance(out, np.ndarray) else type(out).__name__
        raise ArgumentError(f"{caller}: out must be a writable NumPy array, not {found}.")
    _check_match(layout, out, caller)


def _check_match(layout: Layout, array: NDArray[Any], caller: str) -> None:
    if array.dtype != layout.dtype:
        is_source = caller.startswith("write")
        fix = "Convert it with array.astype(buffer.dtype)" if is_source else "Give out that dtype"
        raise ArgumentError(
            f"{caller}: the array holds {dtype_name(array.dtype)}, but the buffer holds "
            f"{dtype_name(layout.dtype)}. {fix}."
        )
    if array.shape != layout.shape:
        raise ArgumentError(
            f"{caller}: the array's shape is {array.shape}, but the buffer needs {layout.shape}. "
            "Reshape the array. For a part of a plain buffer, slice it."
        )
