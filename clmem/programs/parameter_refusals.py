"""The words for an argument that the engine refuses. It calls one method for each reason."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine import Handle
from ..errors import ArgumentError
from ..layout import SCALAR_DTYPES, dtype_name
from .datatypes import DataType, Dtype


@dataclass(frozen=True)
class ParameterRefusals:
    """`Parameter` explains the fields."""

    label: str
    declaration: str
    description: str
    datatype: DataType
    is_declared: bool
    # What to pass instead of a value of the wrong kind.
    advice: str

    def other_kind(self, value: object) -> ArgumentError:
        declared = f"is '{self.declaration}', but " if self.declaration else ""
        return self._error(f"{declared}got {type(value).__name__}. {self.advice}")

    def other_pool(self) -> ArgumentError:
        return self._error(
            "belongs to another pool. Allocate it from the pool of the launch, or bring it over "
            "with copy_from(). A kernel that you call runs in the pool of its first buffer."
        )

    def other_context(self) -> ArgumentError:
        return self._error("belongs to another context. Make it in pool.context.")

    def other_image(self, image: object, dimensions: int) -> ArgumentError:
        if isinstance(image, Handle):
            return self._error(
                f"is '{self.declaration}', but the image's shape is {image.shape}. "
                "Give image() the shape in pixels, without the channels."
            )
        return self._error(
            f"is '{self.declaration}', but the image is an image{dimensions}d. "
            "Pass one with as many dimensions as the kernel declares."
        )

    def bad_local_size(self, nbytes: int, most: int) -> ArgumentError:
        return self._error(f"asks for {nbytes} bytes of local memory. Ask for 1 to {most}.")

    # Arrays.

    def output_not_writable(self, given: object) -> ArgumentError:
        return ArgumentError(
            f"{self.label}: {type(given).__name__}() needs a writable NumPy array."
        )

    def output_is_const(self) -> ArgumentError:
        return self._error(
            f"is '{self.declaration}', so the kernel cannot write it. Pass it as clmem.In(array)."
        )

    def outputs_overlap(self, other_position: int) -> ArgumentError:
        return self._error(
            f"and argument {other_position + 1} are outputs that overlap, so one would overwrite "
            "the other. Upload the array, and pass the buffer."
        )

    def array_not_contiguous(self) -> ArgumentError:
        return self._error(
            "is not contiguous in C order, so the kernel would take the wrong elements. Put it in "
            "a buffer with copy_from(). If it is in Fortran order and the kernel expects that, "
            "pass array.T."
        )

    def offset_into_svm(self) -> ArgumentError:
        return self._error(
            "starts inside memory that has no sub-regions. "
            "Pass array.copy(), or the whole array and an offset."
        )

    def svm_in_fortran_order(self) -> ArgumentError:
        return self._error(
            "is in Fortran order. If the kernel expects that, pass SVM(array.T). "
            "Otherwise make the array in C order."
        )

    # Values.

    def no_type_on_record(self, value: object) -> ArgumentError:
        return self._error(
            "has no type on record, as the kernel was built without -cl-kernel-arg-info, so "
            f"{type(value).__name__} cannot be converted. Pass a NumPy scalar of the exact type, "
            "such as np.float32(2), or call set_scalar_arg_dtypes()."
        )

    def other_scalar_type(self, value: np.generic) -> ArgumentError:
        how = "Declare it as" if self.is_declared else "Pass"
        return self._got(f"a {dtype_name(value.dtype)}", f"{how} np.{self._element.name}")

    def not_its_struct(self, value: object, dtype: Dtype | None) -> ArgumentError:
        if not self.datatype.size:
            return self._error(
                f"is '{self.declaration or '?'}', which the driver does not resolve, so "
                f"{type(value).__name__} cannot be converted. "
                "Pass a NumPy scalar of the exact type, such as np.float32(2)."
            )
        return self._got(
            _named(value, dtype) + ("" if dtype is None else f", of {dtype.itemsize} bytes"),
            "Pass a NumPy scalar with the same fields, in native byte order and with align=True",
        )

    def not_a_vector(self, value: object, dtype: Dtype | None) -> ArgumentError:
        return self._got(_named(value, dtype), self._vector_advice)

    def other_lane_count(self, count: int) -> ArgumentError:
        return self._got(f"{count} values", self._vector_advice)

    def not_a_number(self, value: object) -> ArgumentError:
        found = repr(value) if isinstance(value, numbers.Number) else _named(value, None)
        return self._got(found, f"Pass {'a real number' if self._is_real else 'an integer'}")

    def out_of_range(self, value: object) -> ArgumentError:
        limits: Any = np.finfo(self._element) if self._is_real else np.iinfo(self._element)
        return ArgumentError(
            f"{self.description}, but {value!r} is out of its range. "
            f"Pass a value from {limits.min} to {limits.max}, or widen the parameter."
        )

    @property
    def _element(self) -> Dtype:
        return SCALAR_DTYPES[self.datatype.element or "uchar"]

    @property
    def _is_real(self) -> bool:
        return self._element.kind == "f"

    @property
    def _vector_advice(self) -> str:
        datatype = self.datatype
        return f"Pass a tuple of {datatype.lanes} numbers, or pyopencl.cltypes.make_{datatype}(...)"

    def _got(self, found: str, advice: str) -> ArgumentError:
        return ArgumentError(f"{self.description}, but got {found}. {advice}.")

    def _error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self.label} {problem}")


def _named(value: object, dtype: Dtype | None) -> str:
    return f"a {type(value).__name__ if dtype is None else dtype_name(dtype)}"
