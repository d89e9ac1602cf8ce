"""clmem's copy of a ``pyopencl.Kernel``, and all that can be learnt of its parameters.

Whether a kernel's source or argument info can be had varies, even between two runs of a program.
So they serve only to refuse what the kernel would misread. A value is converted only to a type that
the user has declared, or has asked for with -cl-kernel-arg-info.
"""

from __future__ import annotations

import re
import weakref
from typing import Any

import numpy as np
import pyopencl as cl

from .. import private
from ..devices.refusals import translating
from ..engine import DriverKernel, Engine
from ..errors import ArgumentError, BuildError
from .building import ARGUMENT_INFO
from .kernel import Builds, Kernel
from .kernel_refusals import other_context
from .parameter import Kind
from .program import Program
from .signature import Signature, read_signature
from .source import Source, load_source

# The signatures of the sources that each pool has built again. pyopencl makes a new kernel at each
# `program.name`, so a loop may ask for the same ones in every round.
_rebuilt: weakref.WeakKeyDictionary[Engine, dict[Source, dict[str, Signature]]]
_rebuilt = weakref.WeakKeyDictionary()


def copy_kernel(engine: Engine, kernel: object) -> Kernel:
    """Make a new copy for the engine's device, and leave it where the engine looks for one."""
    engine.state.require_open()
    if not isinstance(kernel, cl.Kernel):
        hint = "program" if isinstance(kernel, Program | cl.Program) else "build(source)"
        raise ArgumentError(f"run() needs a kernel, not {type(kernel).__name__}. Pass {hint}.name.")
    with translating():
        copy = Kernel(engine, _signature(engine, kernel), original=kernel)
    vars(kernel).setdefault("_clmem_copies", {})[engine.device.int_ptr] = copy
    return copy


def _signature(engine: Engine, kernel: cl.Kernel) -> Signature:
    name = kernel.function_name
    if kernel.context != engine.context:
        raise other_context(name)
    try:
        program: Any = kernel.program
    except cl.LogicError:  # Intel, once the user has dropped the program.
        program = None
    signature = read_signature(engine, DriverKernel(program or kernel, name), name, program)
    options = program and program.get_build_info(engine.device, cl.program_build_info.OPTIONS)
    parameters = signature.parameters
    if signature.unresolved_names or any(each.kind is Kind.UNKNOWN for each in parameters):
        text = private.source_of(kernel) or (program and program.get_info(cl.program_info.SOURCE))
        rebuilt = _signatures_of(engine, text, options).get(name)
        if rebuilt is not None and len(rebuilt.parameters) == len(parameters):
            parameters = rebuilt.parameters
    has_info, declared = ARGUMENT_INFO in (options or ""), private.declared_types(kernel)
    return signature._replace(
        parameters=tuple(
            each._replace(
                converts=has_info and each.kind is not Kind.UNKNOWN,
                is_written=each.is_written or not has_info,
                declared=np.dtype(declared[each.position]) if each.position in declared else None,
            )
            for each in parameters
        )
    )


def _signatures_of(engine: Engine, text: str | None, options: str | None) -> dict[str, Signature]:
    try:
        source = load_source(text or "", options)
    except ArgumentError:
        return {}
    # Options that are not known could have chosen other types.
    texts = [source.text, *(text for _, text in source.files)]
    if options is None and any(re.search(r"#[ \t]*if", text) for text in texts):
        return {}
    known = _rebuilt.setdefault(engine, {})
    if source not in known:
        try:
            known[source] = Builds(source).signatures(engine)
        except BuildError:  # Its headers may be gone.
            known[source] = {}
    return known[source]
