"""The types of OpenCL C, and which memory a pointer to one would misread."""

from __future__ import annotations

from collections.abc import Callable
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
    # Whether the signature spells it out. Any other name may stand for an enum, of either sign.
    is_builtin: bool = False
    # Of a struct: returns how a dtype's fields differ from those of the same names, or None.
    compare_fields: Callable[[Dtype], str | None] | None = None

    def __str__(self) -> str:
        if self.element is None:
            return f"{self.size} bytes"
        return f"{self.element}{self.lanes if self.lanes > 1 else ''}"

    @property
    def scalar_class(self) -> type | None:
        """That of the NumPy scalars that have this very type."""
        return SCALAR_DTYPES[self.element].type if self.element and self.lanes == 1 else None

    def has_element(self, element: str | None) -> bool:
        if self.is_builtin or not (element and self.element):
            return element == self.element
        return element.removeprefix("u") == self.element.removeprefix("u")


BUILTIN_TYPES = {
    str(datatype): datatype
    for element, dtype in SCALAR_DTYPES.items()
    for lanes, room in {1: 1, 2: 2, 3: 4, 4: 4, 8: 8, 16: 16}.items()
    for datatype in [DataType(element, lanes, room * dtype.itemsize, True)]
}
# Those of pyopencl-complex.h are unions, of which the compiler tells only the size.
COMPLEX_TYPES = {"cfloat_t": DataType("float", 2, 8), "cdouble_t": DataType("double", 2, 16)}
_ALSO_TAKES = {"float2": "complex64", "double2": "complex128", "char": "bool", "uchar": "bool"}
STRUCT_FIX = (
    "Give the dtype the struct's fields in their order, vectors as pyopencl.cltypes, and lay it "
    "out with align=True or pyopencl.tools.match_dtype_to_c_struct."
)


def misreading(datatype: DataType, dtype: Dtype, row: int, fix: str) -> str | None:
    """Return what the memory holds and how to mend it, unless the kernel will read it rightly.

    `row` is the length of rows that lie with no gap, or 0. `fix` is formatted with a dtype.
    """
    scalar = SCALAR_DTYPES.get(datatype.element or "")
    if datatype.lanes == 3 and dtype.itemsize * (row if row == 3 else 1) * 4 == 3 * datatype.size:
        return (
            f"rows of three, in {datatype.size * 3 // 4} bytes each, and a {datatype} takes "
            f"{datatype.size}.\nPad the rows to four, or declare '{datatype.element}*' and use "
            "vload3 and vstore3."
        )
    if dtype is scalar or not datatype.size:
        return None
    native, held = dtype.newbyteorder("="), dtype_name(dtype)
    if scalar is not None and not has_elements_of(datatype, native):
        is_complex = dtype.kind == "c" and datatype.lanes == 2 and scalar.char in "fd"
        wanted = f"np.{(np.result_type(scalar, np.complex64) if is_complex else scalar).name}"
        return f"{held}.\n{fix.format(wanted)}. To reinterpret its bytes, pass view({wanted})."
    if dtype != native and datatype.size > 1:
        wanted = "dtype.newbyteorder('=')" if dtype.names else f"np.{native.name}"
        return f"{held}, whose byte order is not the device's.\n{fix.format(wanted)}."
    if scalar is not None or dtype.names is None:
        return None
    if not element_of(dtype) and 1 < datatype.size != dtype.itemsize:
        return f"{held}, of {dtype.itemsize} bytes.\n{STRUCT_FIX}"
    if difference := datatype.compare_fields and datatype.compare_fields(dtype):
        return f"{held}, {difference}.\n{STRUCT_FIX}"
    return None


def has_elements_of(datatype: DataType, dtype: Dtype) -> bool:
    """Return whether a native dtype is made of what a scalar or vector type is made of."""
    element = element_of(dtype)
    is_bytes = (element, datatype.element) == ("uchar", "char")
    return datatype.has_element(element) or is_bytes or dtype.name == _ALSO_TAKES.get(str(datatype))
