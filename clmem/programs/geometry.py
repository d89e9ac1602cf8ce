"""A launch's global size, local size and offset."""

from __future__ import annotations

import math
import operator
import re
from typing import Any

import pyopencl as cl

from ..devices.traits import Traits
from ..engine.compiler import DriverKernel
from ..engine.kernels import LARGEST_SIZE
from ..errors import ArgumentError
from ..layout import integers

Sizes = tuple[int, ...]


def checked_geometry(
    name: str, global_size: Any, local_size: Any, global_offset: Any
) -> tuple[Sizes, Sizes | None, Sizes | None]:
    sizes = _sizes(name, "global_size", global_size, 0)
    local = None if local_size is None else _sizes(name, "local_size", local_size, 1)
    offset = None if global_offset is None else _sizes(name, "global_offset", global_offset, 0)
    for label, other in (("local_size", local), ("global_offset", offset)):
        if other is not None and len(other) != len(sizes):
            raise ArgumentError(
                f"{name}(): {label} {other} and global_size {sizes} differ in their dimensions."
            )
    if len(sizes) > 1 and math.prod(sizes) > LARGEST_SIZE:
        raise ArgumentError(f"{name}(): global_size {sizes} is too many items. Launch it in parts.")
    return sizes, local, offset


def _sizes(name: str, label: str, value: Any, least: int) -> Sizes:
    sizes = integers(value)
    if not sizes or len(sizes) > 3 or min(sizes) < least or max(sizes) > LARGEST_SIZE:
        raise ArgumentError(
            f"{name}(): {label} must be one to three {'positive' if least else 'non-negative'} "
            f"integers below 2**44, not {value!r}."
        )
    return sizes


class GroupLimits:
    """What a kernel allows of a work-group.

    Drivers find out too late: once temporaries are uploaded, or by aborting, or with an error
    that looks like a lack of memory.
    """

    def __init__(
        self, device: cl.Device, traits: Traits, kernel: DriverKernel, program: Any
    ) -> None:
        query = cl.kernel_work_group_info
        self.required = kernel.group_info(device, query.COMPILE_WORK_GROUP_SIZE)
        # NVIDIA reports 256 for every kernel, also for one that requires more.
        self.most_items = (
            min(math.prod(self.required), device.max_work_group_size)
            or kernel.group_info(device, query.WORK_GROUP_SIZE)[0]
        )
        self.longest_sides = device.max_work_item_sizes[:3]
        self._own_local_bytes = kernel.group_info(device, query.LOCAL_MEM_SIZE)[0]
        self._most_local_bytes = most = device.local_mem_size
        self.fits = self._own_local_bytes <= most or not traits.limits_static_local_memory
        # From OpenCL C 2.0 on, the last group may be smaller.
        options = program and program.get_build_info(device, cl.program_build_info.OPTIONS)
        self.must_divide = options is not None and not re.search("-cl-std=CL[23]", options)

    def check(
        self, name: str, sizes: Sizes, local: Sizes | None, round_up: bool, local_bytes: int
    ) -> None:
        total = local_bytes + self._own_local_bytes
        if total > self._most_local_bytes and (local_bytes or not self.fits):
            raise ArgumentError(
                f"{name}() would take {total} bytes of local memory in all, but the device has "
                f"{self._most_local_bytes}. Ask for less."
            )
        if local is None and not (any(self.required) and all(sizes)):
            return
        subject = f"local_size {local}" if local else f"the required group size {self.required}"
        group = local or self.required[: len(sizes)]
        if math.prod(group) > self.most_items:
            problem = f"is too big: a group of this kernel holds at most {self.most_items} items"
        elif any(self.required) and (*group, 1, 1)[:3] != self.required:
            wrong = f"is not the {self.required} that the kernel requires"
            problem = wrong if local else f"has more axes than global_size {sizes}"
        elif self.must_divide and not round_up and any(map(operator.mod, sizes, group)):
            problem = f"must divide global_size {sizes}. Pass round_up=True to launch whole groups"
        else:
            return
        raise ArgumentError(f"{name}(): {subject} {problem}.")
