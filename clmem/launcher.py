"""The short way to launch: a function written out for one kernel's signature.

It handles the common launch, whose arguments are whole buffers and plain numbers. For anything
else, errors included, it returns None having enqueued nothing, and `launch.launch` takes over.
Unrolling the loop over the arguments is what makes a checked, tracked launch about as cheap as a
bare one.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from .blocks import Block
from .buffer import Buffer
from .errors import Error
from .layout import SCALAR_DTYPES
from .scalars import PACKERS
from .signature import Kind, Parameter
from .timeline import Command, Timeline

if TYPE_CHECKING:
    from .core import Core

Launcher = Callable[[Any, Any, Any, Any, tuple[Any, ...]], "cl.Event | None"]

# Argument N is aN, and if it is a buffer its block is bN. `held[N]` is what the kernel was last
# given there, so that it need not be set again.
_TEMPLATE = """
def launch(global_size, local_size, global_offset, queue, arguments):
    if len(arguments) != {count}:
        return None
    {names}, = arguments
    if not ({types_fit} and {first}._core is core):
        return None
    if queue is None:
        timeline = {first}._timeline
        if not ({same_queue}):
            return None
    else:
        timeline = core.queues.timeline(queue)
    if core.gatekeeper is not None or holds_lock():
        return None
    with lock:
        {get_blocks}
        is_at_home = {at_home}
        if not (is_at_home or {all_usable}):
            return None
        try:
            {set_arguments}
            if not is_at_home:
                geometry = global_size, local_size, global_offset
                return launch_behind(core, kernel, geometry, timeline, ({reads}), ({writes}))
            event = enqueue(timeline.queue, kernel, global_size, local_size, global_offset)
            command = new(Command)
            command.timeline, command.event = timeline, event
            command.reads, command.writes = ({reads}), ({writes})
            timeline.commands.append(command)
            {record} = command
        except REFUSALS:
            return None
        except BaseException:
            core.tracker.cover(timeline, ({reads}), ({writes}))
            raise
    if len(timeline.commands) > timeline.retire_above or not core.is_watched:
        core.tend(timeline)
    return event
"""
_SET = """
            if {1} is not held[{0}]:
                held[{0}] = None
                {2}({0}, {3})
                held[{0}] = {1}"""

_INTEGERS = frozenset({int, bool, *(t.type for t in SCALAR_DTYPES.values() if t.kind in "iu")})
_REALS = _INTEGERS | {float, np.float16, np.float32, np.float64}


def make_launcher(
    core: Core, kernel: Any, parameters: Sequence[Parameter], held: list[object]
) -> Launcher:
    buffers = [p for p in parameters if p.kind is Kind.POINTER]
    numbers = [p for p in parameters if p.kind is Kind.VALUE and p.element and p.count == 1]
    if core.checker or not buffers or len(buffers) + len(numbers) != len(parameters):
        return _decline
    scope = {
        "core": core,
        "lock": core.lock,
        "holds_lock": core.holds_lock,
        "new": object.__new__,
        "kernel": kernel,
        "set_memory": kernel.set_arg,
        # The public `set_arg` throws and catches several C++ exceptions for each number.
        "set_bytes": kernel._set_arg_buf,
        "enqueue": cl.enqueue_nd_range_kernel,
        "launch_behind": _launch_behind,
        "Buffer": Buffer,
        "Command": Command,
        "held": held,
        "REFUSALS": (cl.Error, struct.error, OverflowError),
        "INTEGERS": _INTEGERS,
        "REALS": _REALS,
        **{f"pack_{element}": pack for element, pack in PACKERS.items()},
    }
    exec(_compiled(_source(buffers, numbers)), scope)
    launcher: Launcher = scope["launch"]
    return launcher


def _launch_behind(
    core: Core,
    kernel: Any,
    geometry: tuple[Any, Any, Any],
    timeline: Timeline,
    reads: tuple[Block, ...],
    writes: tuple[Block, ...],
) -> cl.Event | None:
    """Launch with a wait list, the arguments being set. Needs the lock."""
    events: list[cl.Event] = []

    def call(queue: cl.CommandQueue, waits: list[cl.Event] | None) -> cl.Event:
        events.append(cl.enqueue_nd_range_kernel(queue, kernel, *geometry, waits))
        return events[0]

    try:
        core.tracker.enqueue(timeline, reads, writes, call)
    except BaseException as error:
        core.repair()
        if not isinstance(error, cl.Error | Error):
            raise
    # A refusal that came after the launch was about other commands, and will come up again.
    return events[0] if events else None


def _decline(*arguments: object) -> None:
    return None


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<clmem launcher>", "exec")


def _source(buffers: list[Parameter], numbers: list[Parameter]) -> str:
    checks = [f"type(a{p.index}) is Buffer" for p in buffers]
    checks += [
        f"a{p.index}._layout.element in ({p.element!r}, 'uchar')" for p in buffers if p.element
    ]
    for p in numbers:
        is_real = SCALAR_DTYPES[p.element or ""].kind == "f"
        checks.append(f"type(a{p.index}) in {'REALS' if is_real else 'INTEGERS'}")
    setters = [
        _SET.format(p.index, f"b{p.index}.stamp", "set_memory", f"b{p.index}.memory")
        for p in buffers
    ]
    setters += [
        _SET.format(p.index, f"a{p.index}", "set_bytes", f"pack_{p.element}(a{p.index})")
        for p in numbers
    ]
    uses = [f"b{p.index}.{'writer' if p.is_written else 'reader'}" for p in buffers]
    count = len(buffers) + len(numbers)
    return _TEMPLATE.format(
        count=count,
        names=", ".join(f"a{index}" for index in range(count)),
        first=f"a{buffers[0].index}",
        types_fit=" and ".join(checks),
        same_queue=" and ".join(f"a{p.index}._timeline is timeline" for p in buffers[1:]) or True,
        get_blocks="; ".join(f"b{p.index} = a{p.index}._lease.block" for p in buffers),
        # A dead handle's block, a failed one and another pool's are never at home here.
        # One that was resized to nothing may be, but must be passed as a null pointer.
        at_home=" and ".join(f"b{p.index}.home is timeline and b{p.index}.nbytes" for p in buffers),
        all_usable=" and ".join(
            f"a{p.index}._core is core and b{p.index}.nbytes and not b{p.index}.failure"
            for p in buffers
        ),
        set_arguments="".join(setters).strip(),
        record=" = ".join(uses),
        reads="".join(f"b{p.index}, " for p in buffers if not p.is_written),
        writes="".join(f"b{p.index}, " for p in buffers if p.is_written),
    )
