"""One parameter of a kernel, and which dtypes it takes. The engine asks once about each."""

from __future__ import annotations

import enum
import re
from typing import NamedTuple

from ..errors import ArgumentError
from ..layout import element_of
from .datatypes import BUILTIN_TYPES, STRUCT_FIX, DataType, Dtype, misreading
from .parameter_refusals import ParameterRefusals


class Kind(enum.Enum):
    POINTER = 0
    LOCAL = 1
    IMAGE = 2
    SAMPLER = 3
    VALUE = 4
    # The program was built without -cl-kernel-arg-info, or from a binary.
    UNKNOWN = 5


_ADVICE = {
    Kind.LOCAL: "Pass pyopencl.LocalMemory(nbytes).",
    Kind.IMAGE: "Pass an image from pool.image().",
    Kind.SAMPLER: "Pass a pyopencl.Sampler.",
}
_POINTER_ADVICE = "Pass a buffer, or wrap a host array in clmem.In, Out or InOut."


class Parameter(NamedTuple):
    position: int
    # How an error begins: "scale(): argument 2 'y'".
    label: str
    kind: Kind = Kind.UNKNOWN
    declaration: str = ""
    is_written: bool = True
    # Of the value, or of what the pointer points to.
    type_name: str = ""
    datatype: DataType = DataType()
    # Whether a value is converted to `datatype`, or must have it already.
    converts: bool = True
    # What the user has told pyopencl to convert a value to.
    declared: Dtype | None = None

    @property
    def description(self) -> str:
        """How an error begins that says what was wanted."""
        is_resolved = self.datatype.size and not self.datatype.is_builtin
        meaning = f", where {self.type_name} is {self.datatype}" if is_resolved else ""
        return f"{self.label} is '{self.declaration}'{meaning}"

    @property
    def refusals(self) -> ParameterRefusals:
        is_declared, advice = self.declared is not None, _ADVICE.get(self.kind, _POINTER_ADVICE)
        return ParameterRefusals(
            self.label, self.declaration, self.description, self.datatype, is_declared, advice
        )

    @property
    def image_dimensions(self) -> int:
        """0 unless it takes one image."""
        found = re.search(r"image(\d)d_(?!array|buffer)", self.declaration)
        return int(found[1]) if found else 0

    def as_declared(self) -> Parameter:
        """Return a parameter of the type `declared`. A complex number is a vector of two."""
        assert self.declared is not None
        name = element_of(self.declared) or {8: "float2", 16: "double2"}[self.declared.itemsize]
        return self._replace(
            declaration=name, datatype=BUILTIN_TYPES[name], converts=True, declared=None
        )

    def check_elements(self, dtype: Dtype, row: int, is_pooled: bool) -> None:
        """Raise if a pointer would misread memory of this dtype, in rows of this length."""
        fix = "Allocate it with dtype={}" if is_pooled else "Convert it with astype({})"
        if problem := misreading(self.datatype, dtype, row, fix):
            holder = "buffer" if is_pooled else "array"
            raise ArgumentError(f"{self.description}, but the {holder} holds {problem}")

    def takes_bytes_of(self, dtype: Dtype) -> bool:
        """Return whether a scalar is passed with no conversion. Raise for another struct."""
        datatype = self.datatype
        if dtype.hasobject or dtype != dtype.newbyteorder("="):
            return False
        if datatype.element is None:
            fits = datatype.size in (0, dtype.itemsize)
        else:
            is_vector = datatype.lanes > 1 and datatype.size == dtype.itemsize
            fits = is_vector and datatype.has_element(element_of(dtype))
        compare = datatype.compare_fields
        if fits and dtype.names and compare and (other := compare(dtype)):
            raise ArgumentError(f"{self.description}, but got a value {other}.\n{STRUCT_FIX}")
        return fits
