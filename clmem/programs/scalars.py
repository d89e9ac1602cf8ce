"""Turns Python and NumPy values into the bytes of a kernel's by-value parameter."""

from __future__ import annotations

import numbers
import struct
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..layout import PACKERS, SCALAR_DTYPES, dtype_name, element_of
from .signature import Parameter


def is_numpy_scalar(value: object) -> bool:
    return isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0)


def pack(parameter: Parameter, value: Any) -> bytes:
    if parameter.element is None:
        return _pack_as_it_is(parameter, value)
    if parameter.count == 1:
        return _pack_number(parameter, parameter.element, value)
    return _pack_vector(parameter, parameter.element, value)


def _pack_as_it_is(parameter: Parameter, value: Any) -> bytes:
    if is_numpy_scalar(value) and not value.dtype.hasobject and value.dtype.isnative:
        return bytes(value.tobytes())
    cause = (
        f"is '{parameter.declaration}', which the driver does not resolve"
        if parameter.declaration
        else "has no type on record, as the kernel was built without -cl-kernel-arg-info"
    )
    raise ArgumentError(
        f"{parameter.label} {cause}, so {type(value).__name__} cannot be converted. "
        "Pass a NumPy scalar of the exact type, such as np.float32(2)."
    )


def _pack_number(parameter: Parameter, element: str, value: Any) -> bytes:
    if type(value) in (int, float):
        try:
            return PACKERS[element](value)
        except (struct.error, OverflowError):
            pass  # The checks below find the cause.
    dtype = SCALAR_DTYPES[element]
    if is_numpy_scalar(value) and value.dtype.kind in "biuf":
        value = value.item()
    if not isinstance(value, numbers.Real if dtype.kind == "f" else numbers.Integral):
        found = repr(value) if isinstance(value, numbers.Number) else f"a {type(value).__name__}"
        raise ArgumentError(
            f"{parameter.label} is '{parameter.declaration}', but got {found}. "
            f"Pass {'a real number' if dtype.kind == 'f' else 'an integer'}."
        )
    try:
        return PACKERS[element](value)
    except (struct.error, OverflowError):
        limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        raise ArgumentError(
            f"{parameter.label} is '{parameter.declaration}', but {value!r} is out of its range. "
            f"Pass a value from {limits.min} to {limits.max}, or widen the parameter."
        ) from None


def _pack_vector(parameter: Parameter, element: str, value: Any) -> bytes:
    # A vector of three takes the room of four.
    size = SCALAR_DTYPES[element].itemsize * (4 if parameter.count == 3 else parameter.count)
    found = f"a {type(value).__name__}"
    if is_numpy_scalar(value):
        if element_of(value.dtype) == element and value.dtype.itemsize == size:
            return bytes(value.tobytes())
        found = f"a {dtype_name(value.dtype)}"
    elif isinstance(value, tuple | list | np.ndarray):
        if len(value) == parameter.count:
            packed = b"".join(_pack_number(parameter, element, item) for item in value)
            return packed.ljust(size, b"\0")
        found = f"{len(value)} values"
    raise ArgumentError(
        f"{parameter.label} is '{parameter.declaration}', but got {found}. Pass a tuple of "
        f"{parameter.count} numbers, or pyopencl.cltypes.make_{parameter.declaration}(...)."
    )
