"""Shows a timeline the commands of an unchanged program, and gives its queues profiling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import pyopencl as cl

from ..devices.unpooled import TrialQueue
from ..diagnostics.command_log import Label
from ..private import enqueue_functions
from .bounds import host_bytes
from .patches import Patches

Listener = Callable[[cl.Event, cl.CommandQueue, Label, float], None]
# Returns an argument of the call, given its position and its name.
_Argument = Callable[[int, str], Any]
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE


def _count(given: int | None, *memories: Any) -> int:
    return min(memory.size for memory in memories) if given in (None, -1) else given


def _pixels(image: Any, region: Any) -> int:
    return int(math.prod(region) * image.get_image_info(cl.image_info.ELEMENT_SIZE))


# For each command that moves memory: its name in a timeline, and how to find its bytes.
_COPIES: dict[str, tuple[str, Callable[[_Argument], int]]] = {
    "read_buffer": ("read", lambda get: host_bytes(get(2, "hostbuf"))),
    "write_buffer": ("write", lambda get: host_bytes(get(2, "hostbuf"))),
    "copy_buffer": ("copy", lambda get: _count(get(3, "byte_count"), get(1, "src"), get(2, "dst"))),
    "fill_buffer": ("fill", lambda get: get(4, "size")),
    "read_buffer_rect": ("read", lambda get: math.prod(get(5, "region"))),
    "write_buffer_rect": ("write", lambda get: math.prod(get(5, "region"))),
    "copy_buffer_rect": ("copy", lambda get: math.prod(get(5, "region"))),
    "read_image": ("read", lambda get: _pixels(get(1, "mem"), get(3, "region"))),
    "write_image": ("write", lambda get: _pixels(get(1, "mem"), get(3, "region"))),
    "copy_image": ("copy", lambda get: _pixels(get(1, "src"), get(5, "region"))),
    "fill_image": ("fill", lambda get: _pixels(get(1, "mem"), get(4, "region"))),
    "copy_image_to_buffer": ("copy", lambda get: _pixels(get(1, "src"), get(4, "region"))),
    "copy_buffer_to_image": ("copy", lambda get: _pixels(get(2, "dest"), get(5, "region"))),
    "svm_memcpy": ("copy", lambda get: _count(get(5, "byte_count"), get(2, "dst"), get(3, "src"))),
    "svm_memfill": ("fill", lambda get: _count(get(3, "byte_count"), get(1, "dst"))),
}


def _label(command: str, result: Any, get: _Argument) -> Label:
    if command == "nd_range_kernel":
        return "kernel", get(1, "kernel").function_name, None
    if command.startswith("map_"):
        return "copy", "map", result[0].nbytes
    name, bytes_of = _COPIES[command]
    try:
        return "copy", name, int(bytes_of(get))
    except (AttributeError, TypeError):  # An SVM pointer need not know its size.
        return "copy", name, None


def _reporting(command: str, original: Callable[..., Any], listener: Listener) -> Any:
    @functools.wraps(original)
    def enqueue(*args: Any, **kwargs: Any) -> Any:
        def get(position: int, name: str) -> Any:
            return args[position] if position < len(args) else kwargs.get(name)

        now = perf_counter()
        result = original(*args, **kwargs)
        event = result[1] if isinstance(result, tuple) else result
        if not isinstance(queue := get(0, "queue"), TrialQueue):
            listener(event, queue, _label(command, result, get), now)
        return result

    return enqueue


def _with_profiling(properties: Any) -> Any:
    """pyopencl takes flags, or a flat list of keys and values."""
    if not isinstance(properties, list | tuple):
        return (properties or 0) | _PROFILING
    pairs = dict(zip(properties[::2], properties[1::2], strict=False))
    key = cl.queue_properties.PROPERTIES
    pairs[key] = pairs.get(key, 0) | _PROFILING
    return [item for pair in pairs.items() for item in pair]


def report_commands(patches: Patches, listener: Listener) -> None:
    """Do this before `install`, whose own wrappers must be the outer ones."""
    original = vars(cl.CommandQueue)["__init__"]

    @functools.wraps(original)
    def init(queue: Any, context: Any, device: Any = None, properties: Any = None) -> None:
        original(queue, context, device, _with_profiling(properties))

    patches.replace_init(cl.CommandQueue, init)
    wrappers: dict[Any, Any] = {}
    for module, name, command in enqueue_functions():
        if command in _COPIES or command in ("nd_range_kernel", "map_buffer", "map_image"):
            function = getattr(module, name)
            # One for all of a function's names, since `enqueue_functions` finds those by identity.
            wrapper = wrappers.setdefault(function, _reporting(command, function, listener))
            patches.replace(module, name, wrapper)
