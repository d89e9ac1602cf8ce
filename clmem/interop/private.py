"""All that `install` needs of pyopencl's private names."""

from __future__ import annotations

from typing import Any

import pyopencl as cl
from pyopencl import _cl

# The method of `Image` that makes the driver's object, however the constructor was called.
IMAGE_MAKER = "_custom_init"


def enqueue_functions() -> list[tuple[Any, str, str]]:
    """Return each place that names one: the module, the name there, and the command's name."""
    found: list[tuple[Any, str, str]] = []
    for name, function in list(vars(_cl).items()):
        prefix, _, command = name.lstrip("_").partition("_")
        if prefix == "enqueue":
            modules = [module for module in (_cl, cl) if getattr(module, name, None) is function]
            found += [(module, name, command) for module in modules]
    return found


def place_of_array(cq: Any, keywords: dict[str, Any]) -> Any:
    """Return the queue or context that `Array`'s constructor was given."""
    return cq or keywords.get("_queue") or keywords.get("_context")


def invalid_value(routine: str, message: str) -> cl.LogicError:
    """Return the error that pyopencl raises when the driver's `routine` says INVALID_VALUE."""
    record = _cl._ErrorRecord(routine=routine, code=cl.status_code.INVALID_VALUE, msg=message)
    return cl.LogicError(record)
