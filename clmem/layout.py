"""Shapes and dtypes: checking them once, and naming dtypes as OpenCL C does."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike, NDArray
from pyopencl import cltypes

from .errors import ArgumentError

Shape = SupportsIndex | Sequence[SupportsIndex]

_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
SCALAR_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(cltypes, name)) for name in (*_INTEGERS, "half", "float", "double")
}
_ELEMENTS = {dtype: name for name, dtype in SCALAR_DTYPES.items()}
_ELEMENTS |= {vector: _ELEMENTS[np.dtype(base)] for (base, _), vector in cltypes.vec_types.items()}

_MOST_AXES = 32
_MOST_LAYOUTS = 4096
layouts: dict[Any, Layout] = {}


class Layout:
    """A checked shape and dtype. `element` is the dtype's `element_of`."""

    __slots__ = ("dtype", "element", "nbytes", "shape", "size")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.element = element_of(dtype)

    def __str__(self) -> str:
        return f"{self.shape} of {dtype_name(self.dtype)}"


def element_of(dtype: np.dtype[Any]) -> str | None:
    """Return the OpenCL scalar type that `dtype` is, or is a vector of."""
    return _ELEMENTS.get(dtype)


def dtype_name(dtype: np.dtype[Any]) -> str:
    if vector := cltypes.vec_type_to_scalar_and_count.get(dtype):
        return f"{element_of(dtype)}{vector[1]}"
    return str(dtype)


def layout_of(shape: Any, dtype: DTypeLike) -> Layout:
    # 2.0 and True equal integers, but must not pass for them because those were seen first.
    if type(shape) is not int:
        for extent in shape if type(shape) is tuple else (None,):
            if type(extent) is not int:
                return _new_layout(shape, dtype)
    try:
        return layouts[shape, dtype]
    except KeyError:
        if len(layouts) >= _MOST_LAYOUTS:
            layouts.clear()
    except TypeError:  # A dtype that is given as a list or a dict.
        return _new_layout(shape, dtype)
    layout = layouts[shape, dtype] = _new_layout(shape, dtype)
    return layout


def _new_layout(shape: Any, dtype: DTypeLike) -> Layout:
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
    if len(extents + checked.shape) > _MOST_AXES or (
        0 in extents and math.prod(filter(None, extents)) * checked.itemsize > sys.maxsize
    ):
        raise ArgumentError(f"shape {shape!r} has more axes, or longer ones, than an array can.")
    # As in NumPy, a dtype's own shape joins the array's.
    return Layout(extents + checked.shape, checked.base)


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


def as_array(value: Any, caller: str) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    # NumPy would take device memory for a sequence, and fetch it item by item.
    if isinstance(value, cl.MemoryObjectHolder) or hasattr(value, "queue"):
        raise ArgumentError(
            f"{caller} needs an array on the host, not a {type(value).__name__}. "
            "Pass device memory to run() as it is, and copy it with copy_from()."
        )
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{caller} needs a NumPy array: {error}") from None
