"""The types of OpenCL C, and which memory a pointer to one would misread."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..layout import SCALAR_DTYPES, dtype_name, element_of

Dtype = np.dtype[Any]


class DataType(NamedTuple):
    # The scalar type that it is, or is a vector of. None for a struct.
    element: str | None = None
    lanes: int = 1
    # 0 if it is not known.
    size: int = 0
    # Whether the signature spells it out. Behind other names, data is often reinterpreted.
    is_builtin: bool = False

    def __str__(self) -> str:
        if self.element is None:
            return f"{self.size} bytes"
        return f"{self.element}{self.lanes if self.lanes > 1 else ''}"


BUILTIN_TYPES = {
    str(datatype): datatype
    for element, dtype in SCALAR_DTYPES.items()
    for lanes, room in {1: 1, 2: 2, 3: 4, 4: 4, 8: 8, 16: 16}.items()
    for datatype in [DataType(element, lanes, room * dtype.itemsize, True)]
}
# Those of pyopencl-complex.h are unions, of which the compiler tells only the size.
COMPLEX_TYPES = {"cfloat_t": DataType("float", 2, 8), "cdouble_t": DataType("double", 2, 16)}
_ALSO_TAKES = {"float2": "complex64", "double2": "complex128", "char": "bool", "uchar": "bool"}


def misreading(datatype: DataType, dtype: Dtype, row: int, fix: str) -> str | None:
    """Return what the memory holds and how to mend it, unless the kernel will read it rightly.

    `row` is the length of rows that lie with no gap, or 0. `fix` is formatted with a dtype.
    """
    native, held = dtype.newbyteorder("="), dtype_name(dtype)
    scalar = SCALAR_DTYPES.get(datatype.element or "")
    if datatype.lanes == 3 and dtype.itemsize * (row if row == 3 else 1) * 4 == 3 * datatype.size:
        return (
            f"rows of three, in {datatype.size * 3 // 4} bytes each, and a {datatype} takes "
            f"{datatype.size}.\nPad the rows to four, or declare '{datatype.element}*' and use "
            "vload3 and vstore3."
        )
    if scalar is not None and _has_other_elements(datatype, scalar, native):
        is_complex = dtype.kind == "c" and datatype.lanes == 2 and scalar.char in "fd"
        wanted = np.result_type(scalar, np.complex64) if is_complex else scalar
        return f"{held}.\n{fix.format(f'np.{wanted.name}')}."
    if dtype != native and datatype.size > 1:
        wanted_name = "dtype.newbyteorder('=')" if dtype.names else f"np.{native.name}"
        return f"{held}, whose byte order is not the device's.\n{fix.format(wanted_name)}."
    is_record = dtype.names is not None and element_of(dtype) is None
    if is_record and scalar is None and 1 < datatype.size != dtype.itemsize:
        return (
            f"{held}, of {dtype.itemsize} bytes.\nGive the dtype the struct's fields, "
            "vectors as pyopencl.cltypes, and lay it out with align=True or "
            "pyopencl.tools.match_dtype_to_c_struct."
        )
    return None


def has_other_floats(scalar: Dtype, dtype: Dtype) -> bool:
    """Return whether `scalar` is a float, and `dtype` has only floats of other widths."""
    if dtype.names:
        return all(has_other_floats(scalar, dtype[name].base) for name in dtype.names)
    width = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    return scalar.kind == "f" and dtype.kind in "fc" and width != scalar.itemsize


def _has_other_elements(datatype: DataType, scalar: Dtype, dtype: Dtype) -> bool:
    if not datatype.is_builtin:
        return has_other_floats(scalar, dtype)
    # Bytes go with anything.
    is_same = element_of(dtype) in (datatype.element, "uchar")
    return not is_same and dtype.name != _ALSO_TAKES.get(str(datatype))
