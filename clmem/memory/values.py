"""Converts what is filled in or assigned to a buffer's dtype, or says why it does not fit."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine import as_array, require_unmasked
from ..errors import ArgumentError
from ..layout import SCALAR_DTYPES, dtype_name, element_of


def assigned_array(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """Return a host array broadcast to `shape` and converted to `dtype`, or None for one value."""
    if dtype.names and isinstance(value, tuple):
        return None
    # Only the dtype tells records from rows.
    array = as_array(value, "An assignment", dtype if dtype.names and type(value) is list else None)
    if not array.ndim:
        return None
    given = array.dtype
    try:
        if dtype.names and type(value) is list:
            for record in np.array(value, [(name, object) for name in dtype.names]).flat:
                _converted(record.item(), dtype)
        if array.dtype.kind == "f" and dtype.kind in "iu" and not isinstance(value, np.ndarray):
            # NumPy rounds a list of long integers to floats if no one type of integer holds all.
            array = np.array(value, object)
        converted = array if array.dtype == dtype else _converted_array(array, dtype)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ArgumentError(
            f"The assigned array holds {dtype_name(given)}, which does not fit "
            f"{dtype_name(dtype)} ({error}). Convert it with astype(buffer.dtype)."
        ) from None
    try:
        # As in NumPy, axes of length one may lead.
        return np.broadcast_to(converted, (1,) * (array.ndim - len(shape)) + shape).reshape(shape)
    except ValueError:
        raise ArgumentError(
            f"The assigned array's shape is {array.shape}, which does not broadcast to {shape}."
        ) from None


def _converted_array(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    # Objects are taken only where the result is compared with them.
    kinds = "biuf" + {"f": "", "c": "c"}.get(dtype.kind, "O")
    is_number = dtype.kind in "biufc" and array.dtype.kind in kinds
    with np.errstate(over="raise", invalid="raise"):
        converted = array.astype(dtype, casting="unsafe" if is_number else "safe")
    if dtype.kind in "biu" and (changed := array[converted != array]).size:
        raise ValueError(f"{changed[0]} would change")
    return converted


def value_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    """Return `value` as one element of `dtype`, unless that would change it beyond rounding."""
    require_unmasked(value, "fill()")
    element = element_of(dtype)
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
