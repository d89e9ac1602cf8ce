"""Checks a launch's arguments against the kernel's parameters, and converts the unusual ones."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray
from pyopencl.array import Array

from ..devices.refusals import translating
from ..engine.core import Engine
from ..engine.handles import Handle, foreign_array, foreign_buffer, require_alive
from ..engine.host_arrays import as_array, require_unmasked
from ..engine.kernels import local_argument, svm_argument, value_argument
from ..errors import ArgumentError
from ..layout import checked_layout
from ..memory import foreign
from ..memory.image import Image
from . import scalars
from .datatypes import misreading
from .signature import Kind, Parameter, Signature

_IMAGE_TYPES: dict[int, str] = {
    cl.mem_object_type.IMAGE2D: "image2d",
    cl.mem_object_type.IMAGE3D: "image3d",
}
_pointer = struct.Struct("P").pack
_NULL = value_argument(_pointer(0))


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
    """Fills `array` with what the kernel wrote, and zeros elsewhere, before `run` returns."""

    _is_input = False


class InOut(HostArgument):
    """Uploads `array`, and reads it back before `run` returns."""


class HostArray(NamedTuple):
    position: int
    array: NDArray[Any]
    is_input: bool
    is_output: bool


class Arguments:
    """A launch's arguments, checked and in forms that the engine takes. Nothing is changed."""

    def __init__(self, engine: Engine, signature: Signature, values: Sequence[Any]) -> None:
        parameters = signature.parameters
        if len(values) != len(parameters):
            expected = ", ".join(p.label.rpartition(" ")[2].strip("'") for p in parameters)
            names = f" ({expected})" if parameters and parameters[0].declaration else ""
            raise ArgumentError(
                f"{signature.name}() takes {len(parameters)} arguments{names}, but got "
                f"{len(values)}. Call run(kernel, global_size, *arguments)."
            )
        self._engine = engine
        self.svm_labels: list[str] = []
        self.local_bytes = 0
        self.handles: list[tuple[Parameter, Handle]] = []
        self.arrays: list[tuple[Parameter, Array]] = []
        # These are converted to null pointers, for the caller to replace with temporaries.
        self.host_arrays: list[HostArray] = []
        # What must live until the kernel ends, and what only until it is enqueued.
        self.keep: list[object] = []
        self._loans: list[object] = []
        with translating():
            self.converted = list(map(self._convert, parameters, values))

    def _convert(self, parameter: Parameter, value: Any) -> object:
        if parameter.kind is Kind.VALUE:
            return value_argument(scalars.pack(parameter, value))
        if isinstance(value, Image | cl.Image):
            _require(parameter, Kind.IMAGE, value)
            return self._image(parameter, value)
        if isinstance(value, Handle):
            _require(parameter, Kind.POINTER, value)
            if problem := parameter.misreading(value):
                raise ArgumentError(f"{parameter.description}, but the buffer holds {problem}")
            return self._handle(parameter, value)
        if isinstance(value, HostArgument):
            _require(parameter, Kind.POINTER, value)
            self._add_host_array(parameter, value)
            return _NULL
        if isinstance(value, Array):
            _require(parameter, Kind.POINTER, value)
            return self._array(parameter, value)
        if value is None or isinstance(value, cl.MemoryObjectHolder | cl.SVMPointer):
            _require(parameter, Kind.POINTER, value)
            if isinstance(value, cl.SVM):
                _check_svm(parameter, value.mem)
            return self._memory(parameter, value)
        if isinstance(value, cl.LocalMemory):
            _require(parameter, Kind.LOCAL, value)
            most = self._engine.device.local_mem_size
            if not 0 < value.size <= most:
                raise ArgumentError(
                    f"{parameter.label} asks for {value.size} bytes of local memory. "
                    f"Ask for 1 to {most}."
                )
            self.local_bytes += value.size
            return local_argument(value.size)
        if isinstance(value, cl.Sampler):
            _require(parameter, Kind.SAMPLER, value)
            self._hold(parameter, value)
            return value_argument(_pointer(value.int_ptr))
        if parameter.kind is Kind.UNKNOWN and not (isinstance(value, np.ndarray) and value.ndim):
            return value_argument(scalars.pack(parameter, value))
        raise _wrong_kind(parameter, value)

    def _handle(self, parameter: Parameter, handle: Handle) -> Handle:
        if not self._engine.owns(handle):
            raise ArgumentError(
                f"{parameter.label} belongs to another pool. "
                "Allocate it from this one, or bring it over with copy_from()."
            )
        require_alive(handle, parameter.label)
        self.handles.append((parameter, handle))
        return handle

    def _image(self, parameter: Parameter, image: Image | cl.Image) -> object:
        if isinstance(image, cl.Image):
            kind = _IMAGE_TYPES.get(image.type)
            if kind and parameter.declaration and kind not in parameter.declaration:
                raise ArgumentError(
                    f"{parameter.label} is '{parameter.declaration}', but the image is an {kind}. "
                    "Pass one with as many dimensions as the kernel declares."
                )
            self._hold(parameter, image)
            return value_argument(_pointer(image.int_ptr))
        if parameter.declaration and f"image{len(image.shape)}d_t" not in parameter.declaration:
            raise ArgumentError(
                f"{parameter.label} is '{parameter.declaration}', but the image's shape is "
                f"{image.shape}. Give image() the shape in pixels, without the channels."
            )
        return self._handle(parameter, image)

    def _add_host_array(self, parameter: Parameter, argument: HostArgument) -> None:
        array, role = argument._array, type(argument).__name__
        is_input, is_output = argument._is_input, argument._is_output
        if not is_output:
            array = as_array(array, f"{parameter.label}: In()")
        elif not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise ArgumentError(f"{parameter.label}: {role}() needs a writable NumPy array.")
        elif not parameter.is_written and not is_input:
            raise ArgumentError(
                f"{parameter.label} is '{parameter.declaration}', so the kernel cannot write it. "
                "Pass it as clmem.In(array)."
            )
        require_unmasked(array, f"{parameter.label}: {role}()")
        _check_array(parameter, array.dtype, array.shape)
        checked_layout(array.shape, array.dtype)
        for earlier in self.host_arrays if is_output else ():
            if earlier.is_output and np.shares_memory(earlier.array, array):
                raise ArgumentError(
                    f"{parameter.label} and argument {earlier.position + 1} are outputs that "
                    "overlap, so one would overwrite the other. "
                    "Upload the array, and pass the buffer."
                )
        self.host_arrays.append(HostArray(parameter.position, array, is_input, is_output))

    def _array(self, parameter: Parameter, array: Array) -> object:
        if not array.flags.c_contiguous:
            raise ArgumentError(
                f"{parameter.label} is not contiguous in C order, so the kernel would take the "
                "wrong elements. Put it in a buffer with copy_from(). If it is in Fortran order "
                "and the kernel expects that, pass array.T."
            )
        _check_array(parameter, array.dtype, array.shape)
        memory = array.base_data
        if array.offset and array.size and isinstance(memory, cl.SVMPointer):
            raise ArgumentError(
                f"{parameter.label} starts inside memory that has no sub-regions. "
                "Pass array.copy(), or the whole array and an offset."
            )
        self.arrays.append((parameter, array))
        if not array.size or isinstance(memory, cl.SVMPointer):
            return self._memory(parameter, memory)
        self._hold(parameter, memory)
        return foreign_array(self._engine, memory, array.offset, array.size, array.dtype)

    def _memory(self, parameter: Parameter, memory: Any) -> object:
        if memory is None:
            return _NULL
        self._hold(parameter, memory)
        if isinstance(memory, cl.SVMPointer):
            self.svm_labels.append(parameter.label)
            return svm_argument(memory.svm_ptr)
        # A lent buffer of size zero is a real one all the same.
        return foreign_buffer(self._engine, memory, memory.size or 1)

    def _hold(self, parameter: Parameter, memory: Any) -> None:
        self._loans.append(foreign.hold(self._engine, memory, parameter.label, self.keep))
        if isinstance(memory, cl.MemoryObjectHolder | cl.Sampler) and (
            memory.context != self._engine.context
        ):
            raise ArgumentError(
                f"{parameter.label} belongs to another context. Make it in pool.context."
            )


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


def _check_array(parameter: Parameter, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    row = shape[-1] if len(shape) > 1 else 0
    if problem := misreading(parameter.datatype, dtype, row, "Convert it with astype({})"):
        raise ArgumentError(f"{parameter.description}, but the array holds {problem}")


def _check_svm(parameter: Parameter, memory: object) -> None:
    """Bare bytes have no dtype to be judged by."""
    if isinstance(memory, np.ndarray):
        require_unmasked(memory, parameter.label)
        if not memory.flags.c_contiguous:
            raise ArgumentError(
                f"{parameter.label} is in Fortran order. If the kernel expects that, pass "
                "SVM(array.T). Otherwise make the array in C order."
            )
        _check_array(parameter, memory.dtype, memory.shape)
