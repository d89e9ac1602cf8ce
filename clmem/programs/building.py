"""Compiles OpenCL C with the options that pyopencl would give, and with its arguments' names."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import pyopencl as cl

from ..engine import compiler
from ..errors import BuildError, DriverShortageError
from .signature import PLACEHOLDER
from .source import locate_messages

_ARGUMENT_INFO = "-cl-kernel-arg-info"
_NO_PARAMETERS = re.compile(r"(\b(?:__)?kernel\b[^;{}]*?\bvoid\s+\w+\s*)\(\s*(?:void\s*)?\)")
# Where pyopencl keeps the headers that it ships, such as pyopencl-complex.h.
_HEADERS = str(Path(cl.__file__).absolute().parent / "cl")


def build(context: cl.Context, device: cl.Device, text: str, options: Sequence[str]) -> cl.Program:
    try:
        return _compile(context, device, text, options, _ARGUMENT_INFO)
    except BuildError as error:
        if "ptxas" not in error.log:
            raise
    # NVIDIA's assembler chokes on the argument information of a kernel that has no parameters.
    # Give such kernels one, and if that won't do, go without the information.
    try:
        padded = _NO_PARAMETERS.sub(rf"\1(int {PLACEHOLDER})", text)
        return _compile(context, device, padded, options, _ARGUMENT_INFO)
    except BuildError:
        return _compile(context, device, text, options)


def _compile(
    context: cl.Context, device: cl.Device, text: str, options: Sequence[str], *own_options: str
) -> cl.Program:
    flags = " ".join([*options, *own_options, *_pyopencl_options(device)])
    program, log, refusal = compiler.build(context, device, text, flags)
    if isinstance(refusal, DriverShortageError):
        raise refusal
    if refusal:
        given = f" with options {' '.join(options)}" if options else ""
        log = locate_messages(log, text) or str(refusal)
        raise BuildError(
            f"The source does not compile{given} for {device.name.strip()}:\n{log}", log
        )
    # Some drivers write to the log on every build.
    shows_log = os.environ.get("PYOPENCL_COMPILER_OUTPUT", "").lower()
    if log and shows_log in ("1", "on", "t", "true", "y", "yes"):
        warnings.warn(log, cl.CompilerWarning, stacklevel=5)
    return program


def _pyopencl_options(device: cl.Device) -> list[str]:
    options = ["-I", f'"{_HEADERS}"' if " " in _HEADERS else _HEADERS]
    if device.platform.name == "Oclgrind":
        options += ["-D", "PYOPENCL_USING_OCLGRIND"]
    return options + os.environ.get("PYOPENCL_BUILD_OPTIONS", "").split()
