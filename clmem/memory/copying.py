"""``copy_from``: checks a source of any kind, and keeps the copy on the device if it can."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ..devices.refusals import translating
from ..engine import (
    Engine,
    Handle,
    are_alike,
    array_gates,
    foreign_array,
    hold_foreign,
    note_array_event,
    order_foreign,
    require_alive,
)
from ..errors import ArgumentError
from ..layout import describe_layout
from . import foreign

_SOURCE = "copy_from(): the source"
Queue = cl.CommandQueue | None
Events = Iterable[cl.Event] | None


def copy(
    engine: Engine, target: Handle, source: object, queue: Queue, wait_for: Events
) -> cl.Event:
    if are_alike(source, target):
        return engine.copy(target, source, queue, wait_for, None, True)
    shape = target._geometry()[0]
    if isinstance(source, Handle):
        require_alive(source, _SOURCE)
        found = source._geometry()[0]
    elif isinstance(source, Array):
        found = source.shape
    else:
        is_raw = isinstance(source, cl.MemoryObjectHolder)
        fix = (
            "Give a buffer a shape with Array(..., data=)"
            if is_raw
            else "Use write() for a host array"
        )
        raise ArgumentError(
            "copy_from() needs clmem's memory or a pyopencl.array.Array, not "
            f"{'a bare pyopencl ' * is_raw}{type(source).__name__}. {fix}."
        )
    if found != shape or source.dtype != target.dtype:
        raise ArgumentError(
            f"{_SOURCE} is {describe_layout(found, source.dtype)}, but the target is "
            f"{describe_layout(shape, target.dtype)}. Shapes and dtypes must be equal: slice for a "
            "part, or use reshape() or view(). Device memory is not broadcast."
        )
    if not target.nbytes:  # Only the event is wanted.
        return engine.copy(target, target, queue, wait_for, None, True)
    if isinstance(source, Array):
        with translating():
            return _from_array(engine, target, source, queue, wait_for)
    gates = _checked(engine, queue, wait_for)
    if (event := engine.copy_from_pool(target, source, queue, gates)) is not None:
        return event
    owner = source._engine
    host = _host_array(engine if engine.traits.has_own_memory else owner, target)
    # Events of its own context may be what guards the source.
    source.read(host, wait_for=gates if owner.context == engine.context else None)
    return engine.transfer(target, host, queue, gates, True)


def _from_array(
    engine: Engine, target: Handle, array: Array, queue: Queue, wait_for: Events
) -> cl.Event:
    gates, keep = _checked(engine, queue, wait_for), list[object]()
    memory: Any = array.base_data
    lent = hold_foreign(engine.state, memory, _SOURCE, keep)
    if not isinstance(memory, cl.MemoryObjectHolder):  # SVM, whose classes macOS lacks.
        memory = memory.as_buffer(array.context or engine.context)
        keep.append(memory)
    first, end = foreign.span(array)
    if first < 0 or end > memory.size:
        raise ArgumentError(f"{_SOURCE} spans bytes {first} to {end} of a buffer of {memory.size}.")
    if memory.context != engine.context:
        host = _host_array(engine, target)
        foreign.read(array, memory, host)
        return engine.transfer(target, host, queue, gates, True)
    order_foreign(engine.state, lent, queue or target.queue)
    awaited = list(array.events)
    gates += array_gates(engine.state, array, queue or target.queue, _SOURCE)
    source = foreign_array(engine.state, array, memory)
    event = engine.copy(target, source, queue, gates, keep, True)
    note_array_event(array, awaited, event, keep)
    return event


def _checked(engine: Engine, queue: Queue, wait_for: Events) -> list[cl.Event]:
    """Refuse a wrong queue or wait list before anything is read, and return the list."""
    if queue is not None:
        engine.state.add_queue(queue)
    return engine.checked_events(wait_for, "copy_from()")


def _host_array(engine: Engine, like: Handle) -> NDArray[Any]:
    shape = like._geometry()[0]
    pinned = None if engine.state.heap.waiters else engine.pinned_array(shape, like.dtype)
    return np.empty(shape, like.dtype) if pinned is None else pinned
