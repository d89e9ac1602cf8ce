"""Asks the compiler what a program's typedefs and structs are.

Drivers give only their names. So the program is built again with one more kernel for each
question, whose required group size is made of the answers. Nothing is launched.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from ..devices.refusals import translating
from ..engine import DriverKernel
from ..errors import BuildError
from .building import build
from .datatypes import BUILTIN_TYPES, COMPLEX_TYPES, DataType, Dtype
from .fields import Field
from .source import Source
from .textfile import without_comments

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


class _Question(NamedTuple):
    """About a type, or about a field of it."""

    name: str
    path: str | None = None
    # If the field is expected to be an array of arrays, their extents, such as "[3]".
    inner_extents: str = ""


class Probe:
    def __init__(self, context: cl.Context, device: cl.Device, source: Source) -> None:
        self._context, self._device, self._source = context, device, source
        self._differences: dict[tuple[str, Dtype], str | None] = {}

    def resolve(self, names: Sequence[str]) -> dict[str, DataType]:
        """Return the types of these names, but for any that the compiler can't answer for."""
        types = {}
        for (name, _, _), (_, datatype) in self._ask([_Question(name) for name in names]).items():
            if name in COMPLEX_TYPES and COMPLEX_TYPES[name].size == datatype.size:
                datatype = COMPLEX_TYPES[name]
            elif datatype.element is None:
                compare = functools.partial(self._compare, name, datatype.size)
                datatype = datatype._replace(compare_fields=compare)
            types[name] = datatype
        return types

    def _compare(self, name: str, size: int, dtype: Dtype) -> str | None:
        if (name, dtype) not in self._differences:
            with translating():
                self._differences[name, dtype] = self._find_difference(name, size, dtype)
        return self._differences[name, dtype]

    def _find_difference(self, name: str, size: int, dtype: Dtype) -> str | None:
        """C cannot list a struct's fields, so the compiler is asked about the dtype's."""
        source = self._source
        code = map(without_comments, [source.text, *(text for _, text in source.files)])
        words = set(re.findall(r"\w+", " ".join([*code, source.options])))
        fields = Field("", 0, dtype).members(words)
        while fields:
            asked = {
                _Question(name, each.path, "".join(f"[{n}]" for n in each.dtype.shape[1:])): each
                for each in fields
            }
            fields = []
            for question, (offset, theirs) in self._ask(list(asked)).items():
                if difference := asked[question].difference_from(offset, theirs):
                    return difference
                if size != dtype.itemsize:
                    return f"of {dtype.itemsize} bytes"
                fields += asked[question].members(words) if theirs.element is None else []
        return None

    def _ask(self, questions: Sequence[_Question]) -> dict[_Question, tuple[int, DataType]]:
        """Return the offset and the type for each question that compiles."""
        if not questions:
            return {}
        source = self._source._replace(text=self._source.text + _probes(questions))
        try:
            program, _ = build(self._context, self._device, source)
        except BuildError:  # One is enough: a struct that is only declared, or has no such field.
            alone = [self._ask([question]) for question in questions if len(questions) > 1]
            return {question: answer for found in alone for question, answer in found.items()}
        answers, query = {}, cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
        for index, question in enumerate(questions):
            kernel = DriverKernel(program, f"clmem_probe_{index}")
            size, code, offset = (side - 1 for side in kernel.group_info(self._device, query))
            if size >= 0:
                known = dict(enumerate(_KNOWN.values(), 1)).get(code, DataType())
                answers[question] = offset, DataType(known.element, known.lanes, size)
        return answers


def _probes(questions: Sequence[_Question]) -> str:
    # Programs do say "#define float double".
    names = (*BUILTIN_TYPES, *(question.name for question in questions))
    lines = [_PRELUDE, *(f"#undef {name.split()[-1]}" for name in names)]
    for index, (name, path, inner_extents) in enumerate(questions):
        subject, offset = name, "0"
        if path is not None:
            subject = f"__typeof__((({name} *)0)->{path})"
            offset = f"__builtin_offsetof({name}, {path})"
        lines.append(f"__kernel __attribute__((reqd_work_group_size(sizeof({subject}) + 1, 1")
        for code, known in enumerate(_KNOWN, 1):
            for form in sorted({known, f"{known}[]", f"{known}[]{inner_extents}"}):
                term = f"+ {code} * __builtin_types_compatible_p({subject}, {form})"
                macro = None if form == "half" else _NEEDS.get(known.rstrip("0123456789"))
                lines.append(f"#ifdef {macro}\n{term}\n#endif" if macro else term)
        lines.append(f", {offset} + 1))) void clmem_probe_{index}(int clmem_unused) {{}}\n")
    return "\n".join(lines)
