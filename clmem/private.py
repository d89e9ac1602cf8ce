"""All that clmem needs of pyopencl's private names."""

from __future__ import annotations

import contextlib
import traceback
from types import FunctionType, SimpleNamespace
from typing import Any

import pyopencl as cl
from pyopencl import _cl

# Makes the driver's image, however the constructor of `Image` was called.
MAKE_IMAGE = cl.Image._custom_init
# The methods of `Kernel` through which memory becomes an argument.
ARGUMENT_SETTERS = cl.Kernel.set_arg, vars(cl.Kernel)["_set_arg_multi"]
# The keywords by which pyopencl's own code gives a new `Array` its queue and context.
ARRAY_QUEUE, ARRAY_CONTEXT = "_queue", "_context"
# By the name of the command, such as "read_buffer".
ENQUEUE_FUNCTIONS = {
    name.partition("enqueue_")[2]: function
    for name, function in vars(_cl).items()
    if name.lstrip("_").startswith("enqueue_")
}
# The `struct` formats of arguments that are not the codes of their OpenCL types' dtypes.
_DTYPES = {"ff": "F", "dd": "D", "?": "B", "c": "B"}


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
