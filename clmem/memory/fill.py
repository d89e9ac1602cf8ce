"""Filling memory with one value."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl

from ..engine.core import Engine
from ..engine.handles import Handle, extent_of, view_of
from ..engine.host_copies import is_written_on_host
from ..errors import ArgumentError
from ..layout import PACKERS, SCALAR_DTYPES, dtype_name, element_of

H = TypeVar("H", bound=Handle)

_SEED = 16 << 10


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
    engine: Engine,
    handle: Handle,
    pattern: bytes,
    queue: cl.CommandQueue | None,
    wait_for: Iterable[cl.Event] | None,
) -> None:
    """Repeat `pattern` over all the bytes that the handle spans."""
    if engine.fill(handle, pattern, queue, wait_for):
        return
    if len(set(pattern)) == 1 and engine.fill(handle, pattern[:1], queue, wait_for):
        return

    def part(start: int, nbytes: int) -> Handle:
        return view_of(Handle, handle, start, nbytes, np.uint8)

    nbytes = extent_of(handle)
    if is_written_on_host(handle):
        # In parts, its old contents would have to come back first.
        element = np.frombuffer(pattern, f"V{len(pattern)}")
        whole = view_of(Handle, handle, 0, nbytes // len(pattern), element.dtype)
        engine.write(whole, np.broadcast_to(element, whole.shape), queue, wait_for)
        return
    # Where the driver's fill won't do, the first elements are written and then doubled.
    seed = np.frombuffer((pattern * -(-_SEED // len(pattern)))[:nbytes], np.uint8)
    done = len(seed)
    engine.write(part(0, done), seed, queue, wait_for)
    while done < nbytes:
        step = min(done, nbytes - done)
        # Not check mode's copy, to which its own poison counts as never written.
        Engine.copy(engine, part(done, step), part(0, step), queue, None)
        done *= 2


def zeroed(engine: Engine, buffer: H) -> H:
    """Fill a new buffer with zeros. If that fails, nothing is left of it."""
    try:
        fill(engine, buffer, b"\0", None, None)
    except BaseException:
        buffer.release()
        raise
    return buffer
