"""Shows a timeline the commands of an unchanged program, and gives its queues profiling."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pyopencl as cl

from ..devices.unpooled import TrialQueue
from ..diagnostics.command_log import Label
from ..engine import Patches, PatchUser, command_listeners, watch_pyopencl

Listener = Callable[[cl.Event, cl.CommandQueue, Label, float], None]
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE


def _with_profiling(properties: Any) -> Any:
    """pyopencl takes flags, or a flat list of keys and values."""
    if not isinstance(properties, list | tuple):
        return (properties or 0) | _PROFILING
    pairs = dict(zip(properties[::2], properties[1::2], strict=False))
    key = cl.queue_properties.PROPERTIES
    pairs[key] = pairs.get(key, 0) | _PROFILING
    return [item for pair in pairs.items() for item in pair]


def _init(init: Any, queue: Any, context: Any, device: Any = None, properties: Any = None) -> None:
    init(queue, context, device, _with_profiling(properties))


@contextlib.contextmanager
def reporting_commands(listener: Listener) -> Iterator[None]:
    def report(event: cl.Event, queue: cl.CommandQueue, label: Label, enqueued_at: float) -> None:
        if not isinstance(queue, TrialQueue):
            listener(event, queue, label, enqueued_at)

    watch_pyopencl()
    patches = Patches()
    patches.replace_function(cl.CommandQueue.__init__, _init)
    with PatchUser() as user:
        user._use(patches)
        try:
            command_listeners.append(report)
            yield
        finally:
            command_listeners.remove(report)
