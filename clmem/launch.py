"""The general launch: any argument, any queue, and every error message."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyopencl as cl

from . import driver, transfer
from .arguments import Arguments
from .blocks import Block
from .errors import ArgumentError
from .geometry import Sizes
from .handle import Events, Waits
from .image import Image
from .signature import Parameter
from .timeline import Timeline

if TYPE_CHECKING:
    from .pool import Pool
    from .program import Kernel

Geometry = tuple[Sizes, Sizes | None, Sizes | None]

# Beyond this many, an array's events are replaced by the launch that waited for them all.
_MOST_ARRAY_EVENTS = 8
_BAD_GEOMETRY = (
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.INVALID_GLOBAL_WORK_SIZE,
    cl.status_code.INVALID_GLOBAL_OFFSET,
)


class _Region(NamedTuple):
    parameter: Parameter
    start: int
    nbytes: int


def launch(
    pool: Pool,
    kernel: Kernel,
    geometry: Geometry,
    values: Sequence[Any],
    queue: cl.CommandQueue | None,
    wait_for: Events,
) -> cl.Event:
    core = pool._core
    core.check_open()
    try:
        arguments = Arguments(core, kernel.name, kernel._parameters, values)
    except cl.Error as error:
        raise driver.translate(error) from error
    kernel._limits.check(kernel.name, *geometry[:2], arguments.local_bytes)
    if queue is None:
        queue = _shared_queue(pool, kernel, arguments)
    timeline = core.queues.main if queue is pool.queue else core.queues.timeline(queue)
    gates = core.queues.gates(wait_for, f"{kernel.name}()")
    for parameter, device_array in arguments.arrays:
        gates += core.queues.gates(device_array.events, parameter.label)
    if 0 in geometry[0]:
        return core.perform(0, _enqueue_nothing, pool, timeline, gates)
    if core.checker:
        for parameter, handle in arguments.handles:
            if not parameter.is_written and handle.nbytes:
                core.checker.require_written(handle._block(parameter.label), parameter.label)

    with contextlib.ExitStack() as temporaries:
        outputs = []
        for parameter, argument, array in arguments.host_arrays:
            buffer = temporaries.enter_context(pool.empty(array.shape, array.dtype, queue=queue))
            if argument._is_input:
                transfer.send(buffer, buffer._layout, timeline, array, ())
            if argument._is_output:
                outputs.append((buffer, array))
            arguments.handles.append((parameter, buffer))
        nbytes = sum(handle.nbytes for _, handle in arguments.handles)
        event = core.perform(nbytes, _enqueue, kernel, geometry, arguments, timeline, gates)
        for _, device_array in arguments.arrays:
            if len(device_array.events) >= _MOST_ARRAY_EVENTS:
                # Dropping the event of an unfinished host transfer would wait for it.
                arguments.keep.append(device_array.events[:])
                del device_array.events[:]
            device_array.events.append(event)
        if core.checker:
            core.checker.inspect_launch(arguments.handles, timeline)
        for buffer, array in outputs:
            transfer.read(buffer, array, None, None)
    return event


def _shared_queue(pool: Pool, kernel: Kernel, arguments: Arguments) -> cl.CommandQueue:
    queues = [(p, handle._timeline, handle._queue) for p, handle in arguments.handles]
    queues += [
        (p, pool._core.queues.timeline(array.queue), array.queue)
        for p, array in arguments.arrays
        if array.queue is not None
    ]
    for parameter, timeline, _ in queues:
        if timeline is not queues[0][1]:
            raise ArgumentError(
                f"{queues[0][0].label} and {parameter.label.partition(': ')[2]} belong to "
                "different queues. Pass queue= to say on which one to run."
            )
    return queues[0][2] if queues else pool.queue


def _enqueue_nothing(pool: Pool, timeline: Timeline, gates: list[cl.Event]) -> cl.Event:
    events: list[cl.Event] = []
    pool._core.tracker.enqueue(timeline, (), (), driver.sharing(driver.marker, events), (), gates)
    return events[0]


def _enqueue(
    kernel: Kernel,
    geometry: Geometry,
    arguments: Arguments,
    timeline: Timeline,
    gates: list[cl.Event],
) -> cl.Event:
    """Needs the lock."""
    core = kernel._core
    core.check_open()
    reads: list[Block] = []
    writes: list[Block] = []
    settings = list(arguments.objects)
    regions: dict[Any, list[_Region]] = {}
    for parameter, handle in arguments.handles:
        block = handle._block(parameter.label)
        if not handle.nbytes:
            settings.append((parameter, None))
            continue
        (writes if parameter.is_written else reads).append(block)
        if isinstance(handle, Image):
            settings.append((parameter, block.memory))
        else:
            region = _Region(parameter, block.start + handle._position(), handle._extent())
            regions.setdefault(block.memory, []).append(region)
    for parameter, array in arguments.arrays:
        if not array.size or isinstance(array.base_data, cl.SVMPointer):
            settings.append((parameter, array.base_data))
        else:
            region = _Region(parameter, array.offset, array.nbytes)
            regions.setdefault(array.base_data, []).append(region)
    for parameter, value in arguments.objects:
        if isinstance(value, cl.MemoryObjectHolder) and _needs_sub_buffers(regions.get(value, [])):
            regions[value].append(_Region(parameter, 0, value.size))
    for parts in regions.values():
        _refuse_overlap(parts)
    for block in (*reads, *writes, *(loan.lease.block for loan in arguments.loans)):
        block.drop_unused_regions()

    events = []

    def call(queue: cl.CommandQueue, waits: Waits) -> cl.Event:
        sub_buffers: list[cl.Buffer] = []
        try:
            _set_arguments(kernel, arguments, settings, regions, sub_buffers)
            if core.traits.hold_sub_buffers:
                arguments.keep += sub_buffers
            events.append(_enqueue_kernel(kernel, queue, geometry, waits))
        finally:
            if not core.traits.hold_sub_buffers:
                for sub_buffer in sub_buffers:
                    sub_buffer.release()
        return events[0]

    needs_keeping = (
        arguments.keep or arguments.arrays or any(map(_needs_sub_buffers, regions.values()))
    )
    keep = arguments.keep if needs_keeping else None
    core.tracker.enqueue(timeline, reads, writes, call, (), gates, keep)
    return events[0]


def _needs_sub_buffers(parts: list[_Region]) -> bool:
    return any(part.start for part in parts)


def _refuse_overlap(parts: list[_Region]) -> None:
    ordered = sorted(parts, key=lambda part: part[1:])
    for first, second in itertools.pairwise(ordered):
        if first[1:] != second[1:] and first.start + first.nbytes > second.start:
            raise ArgumentError(
                f"{first.parameter.label} and {second.parameter.label.partition(': ')[2]} are "
                "different views that overlap, which OpenCL leaves undefined. "
                "Pass the whole buffer and offsets, or a copy."
            )


def _set_arguments(
    kernel: Kernel,
    arguments: Arguments,
    settings: list[tuple[Parameter, Any]],
    regions: dict[Any, list[_Region]],
    sub_buffers: list[cl.Buffer],
) -> None:
    raw = kernel._raw
    kernel._held[:] = [None] * len(kernel._held)
    try:
        for parameter, packed in arguments.values:
            raw._set_arg_buf(parameter.index, packed)
        for parameter, value in settings:
            if value is None:  # In pyopencl 2024.3, `set_arg` refuses it.
                raw._set_arg_null(parameter.index)
            else:
                raw.set_arg(parameter.index, value)
        for memory, parts in regions.items():
            # A buffer and a sub-buffer of it must not meet in one launch, so it is all or none.
            made: dict[int, Any] = {} if _needs_sub_buffers(parts) else {0: memory}
            for parameter, start, nbytes in parts:
                if start not in made:
                    made[start] = _cut(memory, start, nbytes)
                    sub_buffers.append(made[start])
                raw.set_arg(parameter.index, made[start])
    except cl.LogicError as error:
        raise ArgumentError(
            f"{parameter.label} was refused by the driver ({error}). "
            "Check its type and size against the kernel's declaration."
        ) from None


def _cut(memory: Any, start: int, nbytes: int) -> Any:
    # Sub-buffers don't nest, so one of a sub-buffer is cut from its parent.
    if (parent := memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        memory, start = parent, memory.offset + start
    # A plain wrapper, since pyopencl's pooled buffers have no such method.
    whole: Any = cl.Buffer.from_int_ptr(memory.int_ptr)
    return whole.get_sub_region(start, nbytes)


def _enqueue_kernel(
    kernel: Kernel, queue: cl.CommandQueue, geometry: Geometry, waits: Waits
) -> cl.Event:
    try:
        return cl.enqueue_nd_range_kernel(queue, kernel._raw, *geometry, waits)
    except cl.Error as error:
        if error.code not in _BAD_GEOMETRY:
            raise
        raise ArgumentError(
            f"{kernel.name}(): the driver refused global_size {geometry[0]} with local_size "
            f"{geometry[1]} ({error}). local_size must divide global_size, which is never "
            "rounded, and match any size that the kernel requires."
        ) from None
