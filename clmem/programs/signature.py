"""A kernel's parameters, as the driver reports them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import pyopencl as cl

from ..engine import DriverKernel, Engine
from .building import PLACEHOLDER
from .datatypes import BUILTIN_TYPES, COMPLEX_TYPES, DataType
from .kernel_refusals import KernelRefusals
from .limits import GroupLimits
from .parameter import Kind, Parameter


class Signature(NamedTuple):
    name: str
    context: cl.Context
    device: cl.Device
    parameters: tuple[Parameter, ...]
    has_placeholder: bool
    limits: GroupLimits
    # The largest block that each constant parameter takes, or 0 if the driver takes any.
    constant_share: int
    # On Intel a kernel does not keep its program's handle valid.
    program: cl.Program | None

    @property
    def unresolved_names(self) -> set[str]:
        names = {p.type_name for p in self.parameters if not p.datatype.is_builtin}
        return {name for name in names - {"void"} if re.fullmatch(r"[\w ]+", name)}

    @property
    def declared_types(self) -> list[str]:
        return [str(parameter.declared) for parameter in self.parameters]

    @property
    def refusals(self) -> KernelRefusals:
        return KernelRefusals(self.name, self.parameters, self.limits)

    def resolved(self, types: Mapping[str, DataType]) -> Signature:
        known = (p._replace(datatype=types.get(p.type_name, p.datatype)) for p in self.parameters)
        return self._replace(parameters=tuple(known))


def read_signature(
    engine: Engine, kernel: DriverKernel, name: str, program: cl.Program | None
) -> Signature:
    device, traits = engine.device, engine.traits
    parameters = tuple(_read_parameter(kernel, name, i) for i in range(kernel.argument_count))
    has_placeholder = bool(parameters) and parameters[0].label.endswith(repr(PLACEHOLDER))
    constants = sum(p.declaration.startswith("constant ") for p in parameters)
    is_shared = constants and traits.limits_constant_blocks
    return Signature(
        name,
        engine.context,
        device,
        () if has_placeholder else parameters,
        has_placeholder,
        GroupLimits(device, traits, kernel, program),
        device.max_constant_buffer_size // constants if is_shared else 0,
        program,
    )


def _read_parameter(kernel: DriverKernel, kernel_name: str, index: int) -> Parameter:
    label = f"{kernel_name}(): argument {index + 1}"
    if (info := kernel.argument_info(index)) is None:
        return Parameter(index, label, converts=False)
    name, declared, space, qualifiers, access = info
    label += f" {name!r}"
    declared = declared.strip("\0 ").replace("unsigned ", "u")
    spaces = cl.kernel_arg_address_qualifier
    if re.fullmatch(r"(\w+ )?image[123]d\w*_t", declared):
        is_written = access != cl.kernel_arg_access_qualifier.READ_ONLY
        return Parameter(index, label, Kind.IMAGE, declared, is_written)
    if declared == "sampler_t":
        return Parameter(index, label, Kind.SAMPLER, declared)
    if space == spaces.LOCAL:
        return Parameter(index, label, Kind.LOCAL, f"local {declared}")

    type_name = declared.removesuffix("*").strip()
    datatype = BUILTIN_TYPES.get(type_name) or COMPLEX_TYPES.get(type_name, DataType())
    if space == spaces.PRIVATE:
        return Parameter(index, label, Kind.VALUE, declared, True, type_name, datatype)
    if space == spaces.CONSTANT:
        prefix = "constant"
    else:
        prefix = "global const" if qualifiers & cl.kernel_arg_type_qualifier.CONST else "global"
    declared = f"{prefix} {declared}"
    return Parameter(index, label, Kind.POINTER, declared, prefix == "global", type_name, datatype)
