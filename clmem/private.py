"""All that clmem needs of pyopencl's private names."""

from __future__ import annotations

import contextlib
import traceback
from types import FunctionType, SimpleNamespace
from typing import Any

import pyopencl as cl
from pyopencl import _cl

# The method of `Image` that makes the driver's object, however the constructor was called.
IMAGE_MAKER = "_custom_init"
# The `struct` formats of arguments that are not the codes of their OpenCL types' dtypes.
_DTYPES = {"ff": "F", "dd": "D", "?": "B", "c": "B"}


def enqueue_functions() -> list[tuple[Any, str, str]]:
    """Return each place that names one: the module, the name there, and the command's name."""
    found: list[tuple[Any, str, str]] = []
    for name, function in list(vars(_cl).items()):
        prefix, _, command = name.lstrip("_").partition("_")
        if prefix == "enqueue":
            modules = [module for module in (_cl, cl) if getattr(module, name, None) is function]
            found += [(module, name, command) for module in modules]
    return found


def queue_or_context_of(cq: Any, keywords: dict[str, Any]) -> Any:
    """Return the queue or context that `Array`'s constructor was given."""
    return cq or keywords.get("_queue") or keywords.get("_context")


def invalid_value(routine: str, message: str) -> cl.LogicError:
    """Return the error that pyopencl raises when the driver's `routine` says INVALID_VALUE."""
    record = _cl._ErrorRecord(routine=routine, code=cl.status_code.INVALID_VALUE, msg=message)
    return cl.LogicError(record)


def source_of(kernel: Any) -> str | None:
    """Return the text of a kernel's program, which outlasts pyopencl's cache of binaries."""
    with contextlib.suppress(AttributeError, TypeError):  # It has none on record.
        return kernel._source if isinstance(kernel._source, str) else None
    return None


class _AnyValue:
    """Has any attribute that pyopencl takes from an argument, but is no valid one."""

    def __getattr__(self, name: str) -> _AnyValue:
        return self


def declared_types(kernel: Any) -> dict[int, str]:
    """Return the dtype codes of the numbers that ``set_scalar_arg_dtypes`` has declared.

    pyopencl keeps them only as the code of a function that it generates. An invalid argument
    brings that to light, and sets nothing. It is then run again, on a kernel that only listens.
    """
    values, codes = [_AnyValue()] * kernel.num_args, dict[int, Any]()

    def note_buffers(given: tuple[Any, ...]) -> None:
        codes.update(zip(given[::2], given[1::2], strict=True))

    def note_numbers(given: tuple[Any, ...]) -> None:
        codes.update(zip(given[::3], map(bytes.decode, given[1::3]), strict=True))

    setters = {
        "_set_arg_multi": lambda given: None,
        "_set_arg_buf_multi": note_buffers,
        "_set_arg_buf_pack_multi": note_numbers,
    }
    try:
        kernel.set_args(*values)
    except Exception as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name == "set_args":
                names = frame.f_globals | {"pack": lambda code, *parts: code}
                FunctionType(frame.f_code, names)(SimpleNamespace(**setters), *values)
    return {index: _DTYPES.get(code, code) for index, code in codes.items() if type(code) is str}
