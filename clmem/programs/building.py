"""Compiles OpenCL C with the options that pyopencl would give, and with its arguments' names."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

import pyopencl as cl

from ..engine import compile_program
from ..errors import BuildError, DriverShortageError
from . import tree
from .source import Source

# The name of the parameter that a build may add to a kernel that has none.
PLACEHOLDER = "clmem_placeholder"
ARGUMENT_INFO = "-cl-kernel-arg-info"
_KERNEL = r"\b(?:__)?kernel\b"
_NO_PARAMETERS = re.compile(
    rf"({_KERNEL}(?:(?!{_KERNEL})[^;{{}}])*?\bvoid\s+\w+\s*)\(\s*(?:void\s*)?\)"
)
# Where pyopencl keeps the headers that it ships, such as pyopencl-complex.h.
_HEADERS = str(Path(cl.__file__).absolute().parent / "cl")


def build(context: cl.Context, device: cl.Device, source: Source) -> tuple[cl.Program, str]:
    """Return the program and its log."""
    try:
        return _compile(context, device, source, ARGUMENT_INFO)
    except BuildError as error:
        if "ptxas" not in error.log:
            raise
    # NVIDIA's assembler chokes on the argument information of a kernel that has no parameters.
    # Give such kernels one, and if that won't do, go without the information.
    files = tuple((path, _padded(text)) for path, text in source.files)
    padded = source._replace(text=_padded(source.text), files=files)
    try:
        return _compile(context, device, padded, ARGUMENT_INFO)
    except BuildError:
        return _compile(context, device, source)


def _compile(
    context: cl.Context, device: cl.Device, source: Source, *own_options: str
) -> tuple[cl.Program, str]:
    options = [source.options, *own_options, _include_option(_HEADERS)]
    if device.platform.name == "Oclgrind":
        options.append("-D PYOPENCL_USING_OCLGRIND")
    flags = " ".join([*options, source.late_options]).strip()
    if source.files:
        digest = hashlib.sha256(ascii(source.files).encode()).hexdigest()[:24]
        with tree.written(source.files, digest) as root:
            copies = [tree.copy_of(folder).replace(tree.ROOT, root) for folder in source.folders]
            flags = " ".join([*map(_include_option, copies), flags])
            text = source.text.replace(tree.ROOT, root)
            program, log, refusal = compile_program(context, device, text, flags)
        log = tree.with_real_paths(log, root, main=text.split('"')[1])
    else:
        program, log, refusal = compile_program(context, device, source.text, flags)
    if isinstance(refusal, DriverShortageError):
        raise refusal
    if refusal:
        given = f" with options {source.options}" if source.options else ""
        log = log or str(refusal)
        raise BuildError(
            f"The source does not compile{given} for {device.name.strip()}:\n{log}", log
        )
    return program, log


def _padded(text: str) -> str:
    return _NO_PARAMETERS.sub(rf"\1(int {PLACEHOLDER})", text)


def _include_option(folder: str) -> str:
    return f'-I "{folder}"' if " " in folder else f"-I {folder}"
