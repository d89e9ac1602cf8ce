"""pyopencl arrays, whose commands clmem orders only through their queues and lists of events."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ..engine import foreign_queues
from ..engine.core import Engine
from ..errors import DeviceError
from .lending import LentBuffer, loan_of
from .polling import poll

# Beyond this many, an array's events are replaced by the command that waited for them all.
_MOST_EVENTS = 8
_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def hold(engine: Engine, memory: Any, subject: str, keep: list[object]) -> object:
    """Add what must live until a command on `memory` ends to `keep`.

    Return what must live only until it is enqueued.
    """
    if isinstance(memory, LentBuffer):
        loan = loan_of(memory, subject)
        if engine.owns(loan):
            # Its return is fenced anyway. Holding it longer would let a loop pile blocks up.
            return loan
        keep.append(loan)
    keep.append(memory)
    return None


def events_before(
    engine: Engine, array: Array, queue: cl.CommandQueue, subject: str
) -> list[cl.Event]:
    """Return what a command on `queue` must wait for, to come after those on the array."""
    events = engine.checked_events(array.events, subject)
    # Not every command on an array is among its events.
    if array.queue is not None and (array.queue != queue or queue.properties & _OUT_OF_ORDER):
        events.append(cl.enqueue_marker(array.queue))
    return events


def add_event(array: Array, event: cl.Event, keep: list[object]) -> None:
    """Note a command that waited for all of the array's events, and that holds `keep`."""
    if len(array.events) >= _MOST_EVENTS:
        # Dropping the event of an unfinished host transfer would wait for it.
        keep.append(array.events[:])
        del array.events[:]
    array.events.append(event)


def span(array: Array) -> tuple[int, int]:
    """Return the first byte of its buffer that an array uses, and the one past its last."""
    steps = [
        (extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)
    ]
    first = array.offset + sum(step for step in steps if step < 0)
    return first, first + sum(map(abs, steps)) + array.dtype.itemsize


def read(array: Array, memory: cl.Buffer, out: NDArray[Any]) -> None:
    """Read an array with any strides, which its own ``get`` does not, from its buffer."""
    first, end = span(array)
    is_direct = array.flags.c_contiguous
    spanned = out if is_direct else np.empty(end - first, np.uint8)
    queue = array.queue or cl.CommandQueue(memory.context)
    # Not every command on an array is among its events. And the driver's wait would ignore Ctrl-C.
    events = [cl.enqueue_marker(queue), *array.events]
    foreign_queues.flush(queue)
    poll(lambda: _have_ended(events), math.inf)
    foreign_queues.read(queue, memory, first, spanned)
    if not is_direct:
        out[...] = np.ndarray(out.shape, out.dtype, spanned, array.offset - first, array.strides)


def _have_ended(events: list[cl.Event]) -> bool:
    statuses = [event.command_execution_status for event in events]
    if min(statuses) < 0:
        raise DeviceError(f"A command on the pyopencl array failed with status {min(statuses)}.")
    return not any(statuses)
