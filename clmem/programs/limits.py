"""What a kernel allows of a work-group, as the driver reports it."""

from __future__ import annotations

import math
import re
from typing import Any

import pyopencl as cl

from ..devices.traits import Traits
from ..engine import DriverKernel


class GroupLimits:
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
        self.own_local_bytes = kernel.group_info(device, query.LOCAL_MEM_SIZE)[0]
        self.most_local_bytes = device.local_mem_size
        self.limits_own_local_bytes = traits.limits_static_local_memory
        # From OpenCL C 2.0 on, the last group may be smaller.
        options = program and program.get_build_info(device, cl.program_build_info.OPTIONS)
        self.must_divide = options is not None and not re.search("-cl-std=CL[23]", options)
