"""What differs between drivers. A driver that is not named here gets the careful choices."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from .unpooled import TrialQueue, driver_buffer


@dataclass(frozen=True)
class Traits:
    """The facts about a device and its driver that change what clmem does."""

    alignment: int
    total_memory: int
    largest_allocation: int
    has_own_memory: bool
    is_cpu: bool
    # NVIDIA faults on a fill that reaches 2 GiB into a buffer, however short the fill is.
    fill_reach: int = (2 << 30) - (1 << 20)
    # What makes a buffer pinned host memory.
    pinning_flags: int = int(cl.mem_flags.ALLOC_HOST_PTR)
    # Whether releasing any buffer waits for the running kernel, and holds up launches meanwhile.
    release_waits: bool = True
    # PoCL 7 crashes when sub-buffers are freed while their parent is in use, however late that is.
    makes_sub_buffers: bool = True
    # rusticl multiplies the offset of a copy from an image to a buffer by the size of a pixel.
    copies_images_to_offsets: bool = True
    # Whether a sub-buffer is held until its command ends, which not every driver does by itself.
    holds_sub_buffers: bool = True
    # Whether commands start by themselves, so that a short wait is over sooner with no flush.
    starts_unflushed: bool = False
    # Whether events get callbacks, and are not polled. NVIDIA's come 20 ms late, and can deadlock
    # the driver against a thread that releases a buffer.
    uses_callbacks: bool = False
    # Whether a thread that waits inside the driver runs commands meanwhile. Intel's CPU runtime
    # keeps a processor for such a thread, which is idle if there is none.
    wait_does_work: bool = False
    # Whether only a wait inside the driver shows that the device was reset, and no event's status.
    hides_resets: bool = False
    # Whether an event must not outlive its queue. AMD's clWaitForEvents uses the queue, which the
    # event does not hold.
    events_need_queue: bool = True
    # The status at which a command that is held back stays.
    held_status: int = int(cl.command_execution_status.QUEUED)
    # Whether the driver's own exit handler waits for every queue that was not released.
    exit_waits_for_queues: bool = False
    # Seconds to wait before releasing an out-of-order queue. Intel's CPU runtime reports a
    # command's end before its thread has let go of the queue, and if that thread is left with the
    # last reference, it waits for itself for ever.
    queue_grace: float = 0
    # Whether a buffer reports its mappings. On rusticl and Oclgrind the count is always zero.
    counts_mappings: bool = True
    # Whether a buffer's reference count includes its commands. PoCL frees by that count, so there
    # a plain buffer that nothing refers to needs no fence.
    counts_commands: bool = False
    # Whether a buffer that was made with COPY_HOST_PTR alone reports READ_WRITE as well.
    reports_default_access: bool = False
    # Whether a constant parameter is refused a block that is too big, however little of it is used.
    limits_constant_blocks: bool = True
    # Whether a kernel's own local memory must fit the advertised size. PoCL aborts if it does not.
    limits_static_local_memory: bool = True
    # Whether, once a command has failed, later ones may overtake earlier ones on an in-order queue.
    failure_breaks_order: bool = True
    # Oclgrind is not thread-safe, and runs commands inside flush.
    is_simulator: bool = False


_NVIDIA = {
    # It crashes if overlapping sub-buffers are held together.
    "holds_sub_buffers": False,
    "starts_unflushed": True,
    "events_need_queue": False,
    "reports_default_access": True,
    "limits_constant_blocks": False,
    "limits_static_local_memory": False,
    "failure_breaks_order": False,
}
_POCL = "Portable Computing Language"
_POCL_CPU = {
    "release_waits": False,
    "uses_callbacks": True,
    "events_need_queue": False,
    "counts_commands": True,
    "limits_constant_blocks": False,
}
# On any device, from version 7 on.
_NEW_POCL = {"makes_sub_buffers": False, "limits_constant_blocks": False}
_INTEL_CPU = {
    "release_waits": False,
    "uses_callbacks": True,
    "wait_does_work": True,
    "events_need_queue": False,
    "held_status": int(cl.command_execution_status.SUBMITTED),
    "exit_waits_for_queues": True,
    "queue_grace": 0.005,
    "failure_breaks_order": False,
    "limits_constant_blocks": False,
}
_OCLGRIND = {
    "release_waits": False,
    "events_need_queue": False,
    "counts_mappings": False,
    "failure_breaks_order": False,
    "is_simulator": True,
}
# Without CL_MEM_FORCE_HOST_MEMORY_INTEL, Intel's discrete cards put such a buffer on the device.
_FORCED_TO_HOST = {"pinning_flags": int(cl.mem_flags.ALLOC_HOST_PTR) | 1 << 20}

# By the platform's name, and whether the device is a CPU. One vendor has several drivers: Intel's
# for GPUs shares little with its CPU runtime, although both have been named "Intel(R) OpenCL".
_DRIVERS: dict[tuple[str, bool], dict[str, Any]] = {
    ("NVIDIA CUDA", False): _NVIDIA,
    (_POCL, True): _POCL_CPU,
    ("Intel(R) OpenCL", True): _INTEL_CPU,
    ("Intel(R) CPU Runtime for OpenCL(TM) Applications", True): _INTEL_CPU,
    ("Oclgrind", True): _OCLGRIND,
    ("Oclgrind", False): _OCLGRIND,
}


def traits_of(device: cl.Device) -> Traits:
    is_cpu = bool(device.type & cl.device_type.CPU)
    try:
        shares_memory = bool(device.host_unified_memory)
    except cl.Error:  # The query is deprecated, and a driver may refuse it.
        shares_memory = is_cpu
    platform = device.platform.name.strip()
    known = _DRIVERS.get((platform, is_cpu)) or {"counts_mappings": _counts_mappings(device)}
    if platform == _POCL and not re.match(r"[0-6]\.", device.driver_version):
        known = known | _NEW_POCL
    if platform == "rusticl":
        known = known | {"copies_images_to_offsets": False}
    if platform.startswith("Intel") and device.type & cl.device_type.GPU:
        known = known | {"hides_resets": True}
    if "cl_intel_mem_force_host_memory" in device.extensions.split():
        known = known | _FORCED_TO_HOST
    return Traits(
        alignment=device.mem_base_addr_align // 8,
        total_memory=device.global_mem_size,
        largest_allocation=device.max_mem_alloc_size,
        has_own_memory=not shares_memory,
        is_cpu=is_cpu,
        **known,
    )


@functools.cache
def _counts_mappings(device: cl.Device) -> bool:
    """Try it, since the careful choice keeps every busy lent block from being reused."""
    try:
        context = cl.Context([device])
        with TrialQueue(context) as queue:
            buffer = driver_buffer(context, cl.mem_flags.READ_WRITE, 1)
            access, byte = cl.map_flags.WRITE, np.dtype(np.uint8)
            mapping = cl.enqueue_map_buffer(queue, buffer, access, 0, (1,), byte)
            count = buffer.map_count
            del mapping
    except cl.Error:
        return False
    return count > 0
