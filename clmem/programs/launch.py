"""Converts a launch that the engine has declined into one that it takes, or says what is wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from ..engine import books
from ..engine.core import Engine
from ..engine.kernels import signature_of
from ..errors import ArgumentError
from ..memory import foreign
from ..memory.buffer import Buffer
from ..memory.fill import zeroed
from ..memory.handle import Events
from ..memory.out_of_memory import clears_frames
from .arguments import Arguments
from .foreign_kernels import copy_of
from .geometry import checked_geometry
from .kernel import Kernel, for_device_of, svm_copy
from .program import Program
from .signature import Parameter


@clears_frames
def convert_and_launch(
    engine: Engine,
    given_kernel: object,
    global_size: Any,
    values: Sequence[Any],
    local_size: Any,
    global_offset: Any,
    round_up: bool,
    queue: cl.CommandQueue | None,
    wait_for: Events,
) -> cl.Event:
    engine.state.require_open()
    if not isinstance(given_kernel, Kernel | cl.Kernel):
        hint = "program" if isinstance(given_kernel, Program | cl.Program) else "build(source)"
        raise ArgumentError(
            f"run() needs a kernel, not {type(given_kernel).__name__}. Pass {hint}.name."
        )
    if isinstance(given_kernel, Kernel):
        kernel = for_device_of(engine, given_kernel)
    else:
        kernel = copy_of(engine, given_kernel)
    signature = signature_of(kernel)
    sizes, local, offset = checked_geometry(signature.name, global_size, local_size, global_offset)
    try:
        arguments = Arguments(engine, signature, values)
    except ArgumentError:
        if isinstance(given_kernel, Kernel):
            raise
        # Its types may have been declared since it was copied.
        kernel = copy_of(engine, given_kernel, is_stale=True)
        if signature_of(kernel).declared_types == signature.declared_types:
            raise
        signature = signature_of(kernel)
        arguments = Arguments(engine, signature, values)
    signature.limits.check(signature.name, sizes, local, round_up, arguments.local_bytes)
    queue = _shared_queue(engine, arguments) if queue is None else queue
    gates = engine.checked_events(wait_for, f"{signature.name}()")
    for parameter, device_array in arguments.arrays:
        gates += foreign.events_before(engine, device_array, queue, parameter.label)
    is_empty = 0 in sizes
    if arguments.svm_labels:
        kernel = svm_copy(kernel, tuple(arguments.svm_labels))

    with contextlib.ExitStack() as temporaries:
        converted, outputs = list(arguments.converted), []
        for index, array, is_input, is_output in () if is_empty else arguments.host_arrays:
            if is_input:
                buffer = engine.upload(Buffer, array, None, queue)
            else:
                # What the kernel leaves alone must not be another buffer's data.
                buffer = zeroed(engine, engine.allocate(Buffer, array.shape, array.dtype, queue))
            converted[index] = temporaries.enter_context(buffer)
            if is_output:
                outputs.append((buffer, array))
        keep = arguments.keep if arguments.keep or arguments.arrays else None
        event = engine.launch(
            kernel, sizes, tuple(converted), local, offset, round_up, queue, gates, keep
        )
        if event is None:  # Another thread has released a handle since it was checked.
            Arguments(engine, signature, values)
            engine.state.require_open()
        assert event is not None
        for _, device_array in () if is_empty else arguments.arrays:
            foreign.add_event(device_array, event, arguments.keep)
        for buffer, array in outputs:
            buffer.read(array)
    return event


def _shared_queue(engine: Engine, arguments: Arguments) -> cl.CommandQueue:
    owners: list[tuple[Parameter, Any]] = [*arguments.handles, *arguments.arrays]
    queues = [(parameter, owner.queue) for parameter, owner in owners if owner.queue is not None]
    keys = [books.add_queue(engine.state, queue) for _, queue in queues]
    for key, (parameter, _) in zip(keys, queues, strict=True):
        if key != keys[0]:
            raise ArgumentError(
                f"{queues[0][0].label} and {parameter.label.partition(': ')[2]} belong to "
                "different queues. Pass queue= to say on which one to run."
            )
    return queues[0][1] if queues else engine.queue
