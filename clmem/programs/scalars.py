"""Turns Python and NumPy values into the bytes of a kernel's by-value parameter."""

from __future__ import annotations

import numbers
import struct
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..layout import SCALAR_DTYPES, dtype_name, element_of
from .datatypes import DataType, has_other_floats
from .signature import Parameter

# Standard sizes, with which struct checks every range.
_PACKERS = {
    name: struct.Struct(f"={code}").pack
    for name, code in zip(SCALAR_DTYPES, "bBhHiIqQefd", strict=True)
}


def pack(parameter: Parameter, value: Any) -> bytes:
    datatype = parameter.datatype
    dtype = value.dtype if isinstance(value, np.generic | np.ndarray) and not value.ndim else None
    if dtype is not None and _passes_as_it_is(datatype, dtype):
        return bytes(value.tobytes())
    if datatype.element is not None and datatype.lanes == 1:
        return _pack_number(parameter, datatype.element, value)
    found = f"a {type(value).__name__ if dtype is None else dtype_name(dtype)}"
    if datatype.element is not None:
        if isinstance(value, complex | np.complexfloating) and datatype.lanes == 2:
            value, dtype = (value.real, value.imag), None
        if isinstance(value, tuple | list | np.ndarray) and dtype is None:
            if len(value) == datatype.lanes:
                packed = (_pack_number(parameter, datatype.element, item) for item in value)
                return b"".join(packed).ljust(datatype.size, b"\0")
            found = f"{len(value)} values"
        fix = f"a tuple of {datatype.lanes} numbers, or pyopencl.cltypes.make_{datatype}(...)"
    elif datatype.size:
        found += "" if dtype is None else f", of {dtype.itemsize} bytes"
        fix = "a NumPy scalar with the same fields, in native byte order and with align=True"
    else:
        cause = (
            f"is '{parameter.declaration}', which the driver does not resolve"
            if parameter.declaration
            else "has no type on record, as the kernel was built without -cl-kernel-arg-info"
        )
        raise ArgumentError(
            f"{parameter.label} {cause}, so {type(value).__name__} cannot be converted. "
            "Pass a NumPy scalar of the exact type, such as np.float32(2)."
        )
    raise ArgumentError(f"{parameter.description}, but got {found}. Pass {fix}.")


def _passes_as_it_is(datatype: DataType, dtype: np.dtype[Any]) -> bool:
    if dtype.hasobject or dtype != dtype.newbyteorder("="):
        return False
    if datatype.element is None:
        return datatype.size in (0, dtype.itemsize)
    if datatype.size != dtype.itemsize or (datatype.lanes == 1 and dtype.kind in "biuf"):
        return False
    if datatype.is_builtin:
        return element_of(dtype) == datatype.element
    return not has_other_floats(SCALAR_DTYPES[datatype.element], dtype)


def _pack_number(parameter: Parameter, element: str, value: Any) -> bytes:
    dtype = SCALAR_DTYPES[element]
    if isinstance(value, np.generic | np.ndarray) and not value.ndim and value.dtype.kind in "biuf":
        value = value.item()
    if not isinstance(value, numbers.Real if dtype.kind == "f" else numbers.Integral):
        found = repr(value) if isinstance(value, numbers.Number) else f"a {type(value).__name__}"
        raise ArgumentError(
            f"{parameter.description}, but got {found}. "
            f"Pass {'a real number' if dtype.kind == 'f' else 'an integer'}."
        )
    try:
        return _PACKERS[element](value)
    except (struct.error, OverflowError):
        limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        raise ArgumentError(
            f"{parameter.description}, but {value!r} is out of its range. "
            f"Pass a value from {limits.min} to {limits.max}, or widen the parameter."
        ) from None
