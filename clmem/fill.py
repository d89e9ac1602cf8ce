"""Filling memory with one value."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from .blocks import Block
from .driver import write_buffer
from .errors import ArgumentError
from .layout import SCALAR_DTYPES, Layout, dtype_name, element_of
from .scalars import PACKERS
from .timeline import Timeline

if TYPE_CHECKING:
    from .handle import Handle, Waits

_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
# NVIDIA faults on a fill that reaches 2 GiB into a buffer, however short the fill is.
_FILL_REACH = (2 << 30) - (1 << 20)
_SEED = 16 << 10

# A call that enqueues one command, and its arguments after the queue, wait list and block.
Step = tuple[Callable[..., Any], tuple[Any, ...]]


def value_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    """Return `value` as one element of `dtype`, unless that would change it beyond rounding."""
    element = element_of(dtype)
    if element and not dtype.names and type(value) in (int, float):
        try:
            return PACKERS[element](value)
        except (struct.error, OverflowError):
            pass  # It is a whole float, or worth a better message.
    try:
        if dtype.names and element and not _is_record(value):
            return _vector_bytes(value, dtype, SCALAR_DTYPES[element])
        return _converted(value, dtype).tobytes()
    except (TypeError, ValueError, ArithmeticError, Warning) as error:
        raise ArgumentError(
            f"fill(): {value!r} is not one value of {dtype_name(dtype)} ({error})."
        ) from None


def _is_record(value: Any) -> bool:
    return isinstance(value, np.void | np.ndarray) and value.dtype.names is not None


def _vector_bytes(value: Any, dtype: np.dtype[Any], base: np.dtype[Any]) -> bytes:
    count = sum(not name.startswith("padding") for name in dtype.names or ())
    components = list(value) if np.ndim(value) else [value] * count
    if len(components) != count:
        raise ValueError(f"it needs {count} components")
    packed = b"".join(_converted(component, base).tobytes() for component in components)
    return packed.ljust(dtype.itemsize, b"\0")


def _converted(value: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if dtype.names:
        items = value.item() if _is_record(value) and value.ndim == 0 else value
        items = items if isinstance(items, tuple) else (items,) * len(dtype.names)
        for name, item in zip(dtype.names, items, strict=True):
            for part in np.array(item, object).flat if dtype[name].shape else [item]:
                _converted(part, dtype[name].base)
        record = np.zeros((), dtype)
        record[()] = items
        return record
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "iufc":
        value = value.item() if value.ndim == 0 else value
    if value is None or (isinstance(value, str | bytes) and dtype.kind in "biufc"):
        raise TypeError("it is not a number")
    with np.errstate(over="raise", invalid="raise"):
        converted = np.array(value, dtype)
    if converted.ndim:
        raise ValueError("use write() for an array")
    is_cut = dtype.kind in "SU" and converted != np.array(value, dtype.kind)
    if is_cut or (dtype.kind in "biu" and converted.item() != value):
        raise ValueError(f"it would become {converted.item()}")
    return converted


def fill(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    pattern: bytes,
    nbytes: int,
    gates: Sequence[cl.Event] = (),
) -> None:
    """Repeat `pattern` over the handle's first `nbytes` bytes."""

    for call, arguments in fill_steps(pattern, handle._position(), nbytes):
        work = (handle._enqueue, layout, timeline, True, call, arguments, gates, None)
        handle._core.perform(nbytes, *work)


def fill_steps(pattern: bytes, at: int, nbytes: int) -> list[Step]:
    """Return the commands that repeat `pattern` over `nbytes` of a block's contents from `at`."""
    if len(pattern) not in _PATTERN_SIZES and len(set(pattern)) == 1:
        pattern = pattern[:1]
    if not nbytes:
        return []
    if len(pattern) in _PATTERN_SIZES and at + nbytes <= _FILL_REACH:
        return [(_fill, (at, pattern, nbytes))]
    # Where the driver's fill won't do, the first elements are written and then doubled.
    seed = (pattern * -(-_SEED // len(pattern)))[:nbytes]
    steps: list[Step] = [(_write_first, (at, seed))]
    done = len(seed)
    while done < nbytes:
        steps.append((_double, (at, done, min(done, nbytes - done))))
        done *= 2
    return steps


def _fill(
    queue: cl.CommandQueue, waits: Waits, block: Block, at: int, pattern: bytes, nbytes: int
) -> cl.Event:
    return cl.enqueue_fill_buffer(queue, block.memory, pattern, block.start + at, nbytes, waits)


def _write_first(queue: cl.CommandQueue, waits: Waits, block: Block, at: int, item: bytes) -> Any:
    return write_buffer(queue, block.memory, item, block.start + at, waits, False)


def _double(
    queue: cl.CommandQueue, waits: Waits, block: Block, at: int, done: int, nbytes: int
) -> cl.Event:
    return copy_range(queue, waits, block, at + done, block, at, nbytes)


def copy_range(
    queue: cl.CommandQueue,
    waits: Waits,
    target: Block,
    target_at: int,
    source: Block,
    source_at: int,
    nbytes: int,
) -> cl.Event:
    event: cl.Event = cl.enqueue_copy(
        queue,
        target.memory,
        source.memory,
        byte_count=nbytes,
        src_offset=source.start + source_at,
        dst_offset=target.start + target_at,
        wait_for=waits,
    )
    return event
