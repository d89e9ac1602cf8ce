"""Asks the compiler what a program's typedefs and structs are.

Drivers give only their names. So the program is built again with one more kernel for each, whose
required group size is made of the answers. Nothing is launched.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl as cl

from ..engine.compiler import DriverKernel
from ..errors import BuildError
from .building import build
from .datatypes import BUILTIN_TYPES, COMPLEX_TYPES, DataType
from .source import Source

_KNOWN = {**BUILTIN_TYPES, **COMPLEX_TYPES, "signed char": BUILTIN_TYPES["char"]}
# The macro that tells whether a type exists, by how its name starts.
_NEEDS = {
    "half": "cl_khr_fp16",
    "double": "cl_khr_fp64",
    "cfloat_t": "PYOPENCL_DECLARE_COMPLEX_TYPE",
    "cdouble_t": "CLMEM_HAS_CDOUBLE",
}
_PRELUDE = """

#if defined PYOPENCL_DECLARE_COMPLEX_TYPE && defined PYOPENCL_DEFINE_CDOUBLE
#define CLMEM_HAS_CDOUBLE
#endif
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
"""


def resolve(
    context: cl.Context, device: cl.Device, source: Source, names: Sequence[str]
) -> dict[str, DataType]:
    """Return the types of these names, but for any that the compiler can't answer for."""
    if not names:
        return {}
    try:
        program, _ = build(context, device, source._replace(text=source.text + _probes(names)))
    except BuildError:  # One is enough for that: a struct that is only declared has no size.
        alone = [resolve(context, device, source, [name]) for name in names if len(names) > 1]
        return {name: datatype for found in alone for name, datatype in found.items()}
    types = {}
    for index, name in enumerate(names):
        kernel = DriverKernel(program, f"clmem_probe_{index}")
        size, code, _ = kernel.group_info(device, cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE)
        if size:
            named = COMPLEX_TYPES.get(name, DataType())
            struct = named if named.size == size - 1 else DataType()
            known = dict(enumerate(_KNOWN.values(), 2)).get(code, struct)
            types[name] = DataType(known.element, known.lanes, size - 1)
    return types


def _probes(names: Sequence[str]) -> str:
    # Programs do say "#define float double".
    lines = [_PRELUDE, *(f"#undef {name.split()[-1]}" for name in (*BUILTIN_TYPES, *names))]
    for index, name in enumerate(names):
        lines.append(f"__kernel __attribute__((reqd_work_group_size(sizeof({name}) + 1, 1")
        for code, known in enumerate(_KNOWN, 1):
            term = f"+ {code} * __builtin_types_compatible_p({name}, {known})"
            macro = None if known == "half" else _NEEDS.get(known.rstrip("0123456789"))
            lines.append(f"#ifdef {macro}\n{term}\n#endif" if macro else term)
        lines.append(f", 1))) void clmem_probe_{index}(int clmem_unused) {{}}\n")
    return "\n".join(lines)
