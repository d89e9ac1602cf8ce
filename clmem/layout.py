"""Shapes and dtypes: checking them, and naming dtypes as OpenCL C does."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike
from pyopencl import cltypes

from .errors import ArgumentError

Shape = SupportsIndex | Sequence[SupportsIndex]

_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
SCALAR_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(cltypes, name)) for name in (*_INTEGERS, "half", "float", "double")
}
_ELEMENTS = {dtype: name for name, dtype in SCALAR_DTYPES.items()}
_ELEMENTS |= {vector: _ELEMENTS[np.dtype(base)] for (base, _), vector in cltypes.vec_types.items()}

MOST_AXES = 32


def element_of(dtype: np.dtype[Any]) -> str | None:
    """Return the OpenCL scalar type that `dtype` is, or is a vector of."""
    return _ELEMENTS.get(dtype)


def element_number(name: str | None) -> int:
    """Return the engine's number for an OpenCL scalar type, or 0 for none."""
    return 0 if name is None else list(SCALAR_DTYPES).index(name) + 1


def dtype_name(dtype: np.dtype[Any]) -> str:
    if vector := cltypes.vec_type_to_scalar_and_count.get(dtype):
        return f"{element_of(dtype)}{vector[1]}"
    return str(dtype)


def describe_layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> str:
    return f"{shape} of {dtype_name(dtype)}"


def checked_layout(shape: Any, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    extents = integers(shape)
    if extents is None or any(extent < 0 for extent in extents):
        raise ArgumentError(
            f"shape must be a non-negative integer or a tuple of them, not {shape!r}."
        )
    try:
        checked = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        checked = None
    if checked is None:
        raise ArgumentError(f"{dtype!r} is not a dtype. Give one such as np.float32.")
    if checked.hasobject or not checked.itemsize:
        raise ArgumentError(
            f"dtype {checked} holds Python objects or has no fixed size, so a device cannot "
            "hold it. Use a numeric or structured dtype."
        )
    # A size that is merely too big is left to the allocator, which can say by how much.
    if len(extents + checked.shape) > MOST_AXES or (
        0 in extents and math.prod(filter(None, extents)) * checked.itemsize > sys.maxsize
    ):
        raise ArgumentError(f"shape {shape!r} has more axes, or longer ones, than an array can.")
    # As in NumPy, a dtype's own shape joins the array's.
    return extents + checked.shape, checked.base


def integers(value: Any) -> tuple[int, ...] | None:
    """Return an integer, or a sequence of them, as a tuple. None if `value` is neither."""
    is_many = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)
    items = value if is_many else (value,)
    try:
        if not any(isinstance(item, bool) for item in items):
            return tuple(map(operator.index, items))
    except TypeError:
        pass
    return None


def mismatch_error(
    caller: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    wanted_shape: tuple[int, ...],
    wanted_dtype: np.dtype[Any],
) -> ArgumentError:
    """Return the error for a host array that does not go with the buffer of a transfer."""
    if dtype != wanted_dtype:
        is_source = caller.startswith("write")
        fix = "Convert it with array.astype(buffer.dtype)" if is_source else "Give out that dtype"
        return ArgumentError(
            f"{caller}: the array holds {dtype_name(dtype)}, but the buffer holds "
            f"{dtype_name(wanted_dtype)}. {fix}."
        )
    return ArgumentError(
        f"{caller}: the array's shape is {shape}, but the buffer needs {wanted_shape}. "
        "Reshape the array. For a part of a Buffer, slice it."
    )
