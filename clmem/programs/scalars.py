"""Turns Python and NumPy values into the bytes of a kernel's by-value parameter."""

from __future__ import annotations

import numbers
import struct
from typing import Any

import numpy as np

from ..engine.host_arrays import require_unmasked
from ..errors import ArgumentError
from ..layout import SCALAR_DTYPES, dtype_name, element_of
from .datatypes import BUILTIN_TYPES, STRUCT_FIX, DataType, Dtype
from .signature import Parameter

# Standard sizes, with which struct checks every range.
_PACKERS = {
    name: struct.Struct(f"={code}").pack
    for name, code in zip(SCALAR_DTYPES, "bBhHiIqQefd", strict=True)
}
_SCALAR_TYPES: dict[str | None, Any] = {name: dtype.type for name, dtype in SCALAR_DTYPES.items()}


def pack(parameter: Parameter, value: Any) -> bytes:
    datatype = parameter.datatype
    if datatype.lanes == 1 and type(value) is _SCALAR_TYPES.get(datatype.element):
        return bytes(value.tobytes())
    require_unmasked(value, parameter.label)
    if parameter.declared is not None:
        value = _as_declared(parameter, parameter.declared, value)
    if parameter.converts:
        return _convert(parameter, value)
    if _dtype_of(value) is None:
        raise ArgumentError(
            f"{parameter.label} has no type on record, as the kernel was built without "
            f"-cl-kernel-arg-info, so {type(value).__name__} cannot be converted. Pass a NumPy "
            "scalar of the exact type, such as np.float32(2), or call set_scalar_arg_dtypes()."
        )
    if (packed := _convert(parameter, value)) != value.tobytes():
        how = "Pass" if parameter.declared is None else "Declare it as"
        raise ArgumentError(
            f"{parameter.description}, but got a {dtype_name(value.dtype)}. "
            f"{how} np.{SCALAR_DTYPES[datatype.element or 'uchar'].name}."
        )
    return packed


def _dtype_of(value: Any) -> Dtype | None:
    return value.dtype if isinstance(value, np.generic | np.ndarray) and not value.ndim else None


def _as_declared(parameter: Parameter, dtype: Dtype, value: Any) -> Any:
    name = element_of(dtype) or {8: "float2", 16: "double2"}[dtype.itemsize]
    value = complex(value) if dtype.kind == "c" and isinstance(value, numbers.Real) else value
    declared = parameter._replace(declaration=name, datatype=BUILTIN_TYPES[name])
    return np.frombuffer(_convert(declared, value), dtype)[0]


def _convert(parameter: Parameter, value: Any) -> bytes:
    datatype, dtype = parameter.datatype, _dtype_of(value)
    if dtype is not None and _passes_as_it_is(datatype, dtype):
        if dtype.names and datatype.compare_fields and (other := datatype.compare_fields(dtype)):
            raise ArgumentError(f"{parameter.description}, but got a value {other}.\n{STRUCT_FIX}")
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
        raise ArgumentError(
            f"{parameter.label} is '{parameter.declaration or '?'}', which the driver does not "
            f"resolve, so {type(value).__name__} cannot be converted. "
            "Pass a NumPy scalar of the exact type, such as np.float32(2)."
        )
    raise ArgumentError(f"{parameter.description}, but got {found}. Pass {fix}.")


def _passes_as_it_is(datatype: DataType, dtype: Dtype) -> bool:
    if dtype.hasobject or dtype != dtype.newbyteorder("="):
        return False
    if datatype.element is None:
        return datatype.size in (0, dtype.itemsize)
    is_vector = datatype.lanes > 1 and datatype.size == dtype.itemsize
    return is_vector and datatype.has_element(element_of(dtype))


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
