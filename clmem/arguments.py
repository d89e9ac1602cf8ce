"""Checks a launch's arguments against the kernel's parameters, before anything is changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray
from pyopencl.array import Array

from . import scalars
from .errors import ArgumentError
from .handle import Handle
from .image import Image
from .layout import SCALAR_DTYPES, as_array, dtype_name, element_of, layout_of
from .lending import LentBuffer, Loan, loan_of
from .signature import Kind, Parameter

if TYPE_CHECKING:
    from .core import Core

_IMAGE_TYPES: dict[int, str] = {
    cl.mem_object_type.IMAGE2D: "image2d",
    cl.mem_object_type.IMAGE3D: "image3d",
}
_IMAGES = (Image, cl.Image)


class HostArgument:
    """A host array that a launch passes through a pooled temporary."""

    _is_input: ClassVar[bool] = True
    _is_output: ClassVar[bool] = True

    def __init__(self, array: NDArray[Any]) -> None:
        self._array: Any = array


class In(HostArgument):
    """Uploads `array` for one launch."""

    _is_output = False

    def __init__(self, array: ArrayLike) -> None:
        self._array = array


class Out(HostArgument):
    """Fills `array` with what the kernel wrote, before `run` returns."""

    _is_input = False


class InOut(HostArgument):
    """Uploads `array`, and reads it back before `run` returns."""


class Arguments:
    """A launch's arguments, checked and sorted by how they are set."""

    def __init__(
        self, core: Core, name: str, parameters: Sequence[Parameter], values: Sequence[Any]
    ) -> None:
        if len(values) != len(parameters):
            expected = ", ".join(p.label.rpartition(" ")[2].strip("'") for p in parameters)
            names = f" ({expected})" if parameters and parameters[0].declaration else ""
            raise ArgumentError(
                f"{name}() takes {len(parameters)} arguments{names}, but got {len(values)}. "
                "Call run(kernel, global_size, *arguments)."
            )
        self._core = core
        self.local_bytes = 0
        self.values: list[tuple[Parameter, bytes]] = []
        self.objects: list[tuple[Parameter, Any]] = []
        self.handles: list[tuple[Parameter, Handle]] = []
        self.host_arrays: list[tuple[Parameter, HostArgument, NDArray[Any]]] = []
        self.arrays: list[tuple[Parameter, Array]] = []
        # What must live until the kernel ends, and what only until it is enqueued.
        self.keep: list[object] = []
        self.loans: list[Loan] = []
        for parameter, value in zip(parameters, values, strict=True):
            self._add(parameter, value)

    def _add(self, parameter: Parameter, value: Any) -> None:
        kind = parameter.kind
        is_unknown = kind is Kind.UNKNOWN
        if kind is Kind.VALUE:
            self.values.append((parameter, scalars.pack(parameter, value)))
        elif isinstance(value, _IMAGES):
            _require(parameter, Kind.IMAGE, value)
            self._add_image(parameter, value)
        elif isinstance(value, Handle):
            _require(parameter, Kind.POINTER, value)
            _check_dtype(parameter, value.dtype, "buffer", "Allocate it with dtype={}")
            self._add_handle(parameter, value)
        elif isinstance(value, HostArgument):
            _require(parameter, Kind.POINTER, value)
            self._add_host_array(parameter, value)
        elif isinstance(value, Array):
            _require(parameter, Kind.POINTER, value)
            self._add_array(parameter, value)
        elif value is None or isinstance(value, cl.MemoryObjectHolder | cl.SVMPointer):
            _require(parameter, Kind.POINTER, value)
            self._hold(parameter, value)
            self.objects.append((parameter, value))
        elif isinstance(value, cl.LocalMemory):
            _require(parameter, Kind.LOCAL, value)
            if not 0 < value.size <= (most := self._core.device.local_mem_size):
                raise ArgumentError(
                    f"{parameter.label} asks for {value.size} bytes of local memory. "
                    f"Ask for 1 to {most}."
                )
            self.local_bytes += value.size
            self.objects.append((parameter, value))
        elif isinstance(value, cl.Sampler):
            _require(parameter, Kind.SAMPLER, value)
            self._hold(parameter, value)
            self.objects.append((parameter, value))
        elif is_unknown and not (isinstance(value, np.ndarray) and value.ndim):
            self.values.append((parameter, scalars.pack(parameter, value)))
        else:
            raise _wrong_kind(parameter, value)

    def _add_handle(self, parameter: Parameter, handle: Handle) -> None:
        if handle._core is not self._core:
            raise ArgumentError(
                f"{parameter.label} belongs to another pool. "
                "Allocate it from this one, or pass clmem.In(buffer.read())."
            )
        handle._block(parameter.label)
        if handle._position() % (alignment := self._core.traits.alignment) and handle.nbytes:
            raise _misaligned(parameter, handle._position(), alignment)
        self.handles.append((parameter, handle))

    def _add_image(self, parameter: Parameter, image: Image | cl.Image) -> None:
        if isinstance(image, cl.Image):
            kind = _IMAGE_TYPES.get(image.type)
            if kind and parameter.declaration and kind not in parameter.declaration:
                raise ArgumentError(
                    f"{parameter.label} is '{parameter.declaration}', but the image is an {kind}. "
                    "Pass one with as many dimensions as the kernel declares."
                )
            self._hold(parameter, image)
            self.objects.append((parameter, image))
            return
        if parameter.declaration and f"image{len(image.shape)}d_t" not in parameter.declaration:
            raise ArgumentError(
                f"{parameter.label} is '{parameter.declaration}', but the image's shape is "
                f"{image.shape}. Give image() the shape in pixels, without the channels."
            )
        self._add_handle(parameter, image)

    def _add_host_array(self, parameter: Parameter, argument: HostArgument) -> None:
        array, role = argument._array, type(argument).__name__
        if not argument._is_output:
            array = as_array(array, f"{parameter.label}: In()")
        elif not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise ArgumentError(f"{parameter.label}: {role}() needs a writable NumPy array.")
        elif not parameter.is_written and not argument._is_input:
            raise ArgumentError(
                f"{parameter.label} is '{parameter.declaration}', so the kernel cannot write it. "
                "Pass it as clmem.In(array)."
            )
        _check_dtype(parameter, array.dtype, "array", "Convert it with astype({})")
        layout_of(array.shape, array.dtype)
        for other, earlier, target in self.host_arrays if argument._is_output else ():
            if earlier._is_output and np.shares_memory(target, array):
                raise ArgumentError(
                    f"{parameter.label} and argument {other.index + 1} are outputs that overlap, "
                    "so one would overwrite the other. Upload the array, and pass the buffer."
                )
        self.host_arrays.append((parameter, argument, array))

    def _add_array(self, parameter: Parameter, array: Array) -> None:
        _check_dtype(parameter, array.dtype, "array", "Convert it with astype({})")
        if not array.flags.forc:
            raise ArgumentError(f"{parameter.label} is not contiguous. Pass a contiguous copy.")
        if array.offset and array.size:
            if isinstance(array.base_data, cl.SVMPointer):
                raise ArgumentError(
                    f"{parameter.label} starts inside memory that has no sub-regions. "
                    "Pass array.copy(), or the whole array and an offset."
                )
            if array.offset % (alignment := self._core.traits.alignment):
                raise _misaligned(parameter, array.offset, alignment)
        self._hold(parameter, array.base_data)
        self.arrays.append((parameter, array))

    def _hold(self, parameter: Parameter, memory: Any) -> None:
        if isinstance(memory, LentBuffer):
            loan = loan_of(memory, parameter.label)
            if loan.pool._core is self._core:
                # Its return is fenced anyway. Holding it longer would let a loop pile blocks up.
                self.loans.append(loan)
                return
            self.keep.append(loan)
        if isinstance(memory, cl.MemoryObjectHolder | cl.Sampler) and (
            memory.context != self._core.context
        ):
            raise ArgumentError(
                f"{parameter.label} belongs to another context. Make it in pool.context."
            )
        if memory is not None:
            self.keep.append(memory)


def _require(parameter: Parameter, kind: Kind, value: object) -> None:
    if parameter.kind is not kind and parameter.kind is not Kind.UNKNOWN:
        raise _wrong_kind(parameter, value)


def _wrong_kind(parameter: Parameter, value: object) -> ArgumentError:
    fix = {
        Kind.LOCAL: "Pass pyopencl.LocalMemory(nbytes).",
        Kind.IMAGE: "Pass an image from pool.image().",
        Kind.SAMPLER: "Pass a pyopencl.Sampler.",
    }.get(parameter.kind, "Pass a buffer, or wrap a host array in clmem.In, Out or InOut.")
    declared = f"is '{parameter.declaration}', but " if parameter.declaration else ""
    return ArgumentError(f"{parameter.label} {declared}got {type(value).__name__}. {fix}")


def _check_dtype(parameter: Parameter, dtype: np.dtype[Any], noun: str, fix: str) -> None:
    if not parameter.takes(element_of(dtype)):
        wanted = f"np.{SCALAR_DTYPES[parameter.element or ''].name}"
        raise ArgumentError(
            f"{parameter.label} is '{parameter.declaration}', but the {noun} holds "
            f"{dtype_name(dtype)}.\n{fix.format(wanted)}."
        )


def _misaligned(parameter: Parameter, offset: int, alignment: int) -> ArgumentError:
    return ArgumentError(
        f"{parameter.label} starts at byte {offset} of its buffer, which is not a multiple of "
        f"pool.alignment ({alignment}). Slice at such a multiple, or pass the whole buffer and "
        "an offset."
    )
