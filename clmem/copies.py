"""Enqueues one copy between host memory and a handle, and protects both ends until it is done."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl
from numpy.typing import NDArray

from .driver import read_buffer, sharing, write_buffer
from .errors import Error
from .layout import Layout
from .parcels import Parcel, parcel_of
from .timeline import Command, Timeline

if TYPE_CHECKING:
    from .handle import Handle


def copy_array(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    to_device: bool,
    array: NDArray[Any],
    gates: Sequence[cl.Event],
    at: int = 0,
    events: list[cl.Event] | None = None,
) -> Command:
    """Copy from or to a contiguous array, pinned or not."""
    parcel = parcel_of(array)
    # Holding only a pinned array's bytes lets its heap see it as pending once it is dropped.
    memory = array if parcel is None else parcel.bytes_of(array)
    return copy(handle, layout, timeline, to_device, memory, parcel, gates, at, events)


def copy(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    to_device: bool,
    memory: Any,
    parcel: Parcel | None,
    gates: Sequence[cl.Event],
    at: int = 0,
    events: list[cl.Event] | None = None,
) -> Command:
    """Copy from or to `memory`, which is part of `parcel` if that is given.

    `events`, if given, receives an event that is safe to hand to the user.
    """
    core = handle._core
    command = None
    try:
        # The short way, as `launcher` has for kernels: a whole buffer with nothing to wait for.
        if handle._is_whole and events is None and not (gates or core.tracker.gated):
            with core.enter():
                block = handle._lease.block
                if block.home is timeline and handle._layout is layout:
                    enqueue = write_buffer if to_device else read_buffer
                    try:
                        event = enqueue(
                            timeline.queue, block.memory, memory, block.start + at, None, False
                        )
                        if to_device:
                            command = Command(timeline, event, (), (block,))
                            timeline.commands.append(command)
                            block.writer = command
                        else:
                            command = Command(timeline, event, (block,), ())
                            timeline.commands.append(command)
                            block.reader = command
                    except cl.Error:
                        pass  # The long way tries again, and knows what to do if that fails too.
                    except BaseException:
                        core.tracker.cover(timeline, (block,), (block,) if to_device else ())
                        raise
                    finally:
                        timeline.caught.clear()
        if command is None:
            call: Any = handle._copy_in if to_device else handle._copy_out
            arguments = (memory, at) if to_device else (memory,)
            if events is not None:
                call = sharing(call, events)
            work = (handle._enqueue, layout, timeline, to_device, call, arguments, gates, memory)
            command = core.perform(layout.nbytes, *work)
        if parcel is not None:
            parcel.add_transfer(command)
    except Error:
        raise
    except BaseException:
        if parcel is not None:  # The copy may be on the queue already.
            parcel.transfers += timeline.unfinished()
        raise
    if len(timeline.commands) > timeline.retire_above or not core.is_watched:
        core.tend(timeline)
    return command
