"""A kernel's parameters, as the driver reports them."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from ..layout import SCALAR_DTYPES
from .geometry import GroupLimits

# The name of the parameter that a build may add to a kernel that has none.
PLACEHOLDER = "clmem_placeholder"
_TYPE = re.compile(r"(?P<element>[a-z]+?)(?P<count>2|3|4|8|16)?")


class Kind(enum.Enum):
    POINTER = enum.auto()
    LOCAL = enum.auto()
    IMAGE = enum.auto()
    SAMPLER = enum.auto()
    VALUE = enum.auto()
    # The program was built without -cl-kernel-arg-info, or from a binary.
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Parameter:
    index: int
    # How an error begins: "scale(): argument 2 'y'".
    label: str
    kind: Kind = Kind.UNKNOWN
    declaration: str = ""
    # The OpenCL scalar type, of the vector too. None for typedefs, structs and void.
    element: str | None = None
    count: int = 1
    is_written: bool = True

    def takes(self, element: str | None) -> bool:
        """Return whether a buffer of this scalar type may be passed. Bytes go with anything."""
        return self.element is None or element in (self.element, "uchar")


@dataclass(frozen=True)
class Signature:
    name: str
    context: cl.Context
    parameters: tuple[Parameter, ...]
    has_placeholder: bool
    limits: GroupLimits
    # On Intel a kernel does not keep its program's handle valid.
    program: cl.Program | None


def read_signature(device: cl.Device, kernel: cl.Kernel, program: cl.Program | None) -> Signature:
    parameters = tuple(_read_parameter(kernel, index) for index in range(kernel.num_args))
    has_placeholder = bool(parameters) and parameters[0].label.endswith(repr(PLACEHOLDER))
    return Signature(
        kernel.function_name,
        kernel.context,
        () if has_placeholder else parameters,
        has_placeholder,
        GroupLimits(device, kernel, program),
        program,
    )


def _read_parameter(kernel: cl.Kernel, index: int) -> Parameter:
    label = f"{kernel.function_name}(): argument {index + 1}"
    info = cl.kernel_arg_info
    queries = (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER)
    try:
        answers: list[Any] = [kernel.get_arg_info(index, query) for query in queries]
        access = kernel.get_arg_info(index, info.ACCESS_QUALIFIER)
    except cl.Error as error:
        if error.code != cl.status_code.KERNEL_ARG_INFO_NOT_AVAILABLE:
            raise
        return Parameter(index, label)
    name, type_name, space, qualifiers = answers
    label += f" {name!r}"
    type_name = type_name.strip("\0 ").replace("unsigned ", "u")
    match = _TYPE.fullmatch(type_name.removesuffix("*").strip())
    element = match["element"] if match and match["element"] in SCALAR_DTYPES else None
    count = int(match["count"] or 1) if match and element else 1

    spaces = cl.kernel_arg_address_qualifier
    if re.fullmatch(r"(\w+ )?image[123]d\w*_t", type_name):
        is_written = access != cl.kernel_arg_access_qualifier.READ_ONLY
        return Parameter(index, label, Kind.IMAGE, type_name, is_written=is_written)
    if type_name == "sampler_t":
        return Parameter(index, label, Kind.SAMPLER, type_name)
    if space == spaces.LOCAL:
        return Parameter(index, label, Kind.LOCAL, f"local {type_name}")
    if space == spaces.PRIVATE:
        return Parameter(index, label, Kind.VALUE, type_name, element, count)
    if space == spaces.CONSTANT:
        prefix = "constant"
    else:
        prefix = "global const" if qualifiers & cl.kernel_arg_type_qualifier.CONST else "global"
    declaration = f"{prefix} {type_name}"
    return Parameter(index, label, Kind.POINTER, declaration, element, count, prefix == "global")
