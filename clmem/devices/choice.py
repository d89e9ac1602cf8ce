"""Finds the devices, tries them, and picks one for pools that are given no queue."""

from __future__ import annotations

import contextlib
import os
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from ..engine import compile_program, read_buffer, require_unforked
from ..errors import DeviceError
from . import runtimes
from .unpooled import TrialQueue, driver_buffer

_PROBE_KERNEL = "kernel void probe(global int *out) { *out = 42; }"

# Guards the one change to the whole process, that to its environment.
_lock = threading.RLock()
# The device picked for each value of PYOPENCL_CTX. Threads that race store the same one.
_chosen: dict[str, cl.Device] = {}
_is_started = False


@dataclass(frozen=True)
class DeviceReport:
    """One listed device. ``selector`` is the value of ``PYOPENCL_CTX`` that picks it."""

    device: cl.Device
    selector: str
    problem: str | None


class OwningQueue(cl.CommandQueue):
    """On Intel's runtime a queue doesn't keep its context alive, so this one does."""

    def __init__(self, context: cl.Context, profile: bool) -> None:
        properties: Any = cl.command_queue_properties.PROFILING_ENABLE if profile else 0
        super().__init__(context, None, properties)
        self._owned_context = context


def default_queue() -> cl.CommandQueue:
    return new_queue(default_device())


def new_queue(device: cl.Device, profile: bool = False) -> cl.CommandQueue:
    """A new in-order queue, in a new context."""
    try:
        return OwningQueue(cl.Context([device]), profile)
    except cl.Error as error:
        raise DeviceError(f"Can't open {device.name.strip()}: {error}.") from error


def default_device() -> cl.Device:
    """The device that ``PYOPENCL_CTX`` names, or else the best one that works."""
    _start()
    selector = _selector()
    if selector in _chosen:
        return _chosen[selector]
    listed = _listed()
    if not listed:
        raise DeviceError(f"No OpenCL device was found. {runtimes.advice()}")
    candidates = _matching(selector, listed) if selector else sorted(listed, key=_rank)
    problems = []
    for device in candidates:
        problem = _problem(device)
        if problem is None:
            _chosen[selector] = device
            return device
        problems.append(f"{device.name.strip()}: {problem}")
    failures = "; ".join(problems)
    if selector:
        raise DeviceError(
            f"PYOPENCL_CTX={selector!r} names a device that can't run a kernel ({failures}). "
            "Unset it, or pick another from 'clmem info'."
        )
    raise DeviceError(f"No OpenCL device can run a kernel ({failures}). {runtimes.advice()}")


def ranked() -> list[cl.Device]:
    """Every device of every driver, best first."""
    _start()
    return sorted(_listed(), key=_rank)


def works(device: cl.Device) -> bool:
    return _problem(device) is None


def equals_of_default(devices: list[cl.Device]) -> list[cl.Device]:
    """Those of `devices` that are as good as the default, or those that ``PYOPENCL_CTX`` names."""
    default, selector = default_device(), _selector()
    if ":" in selector:
        return _matching(selector, _listed())
    candidates = default.platform.get_devices() if selector else devices
    return [device for device in candidates if _rank(device) == _rank(default)]


def survey() -> list[DeviceReport]:
    """Tries a kernel on every listed device."""
    _start()
    return [DeviceReport(device, where, _problem(device)) for device, where in _listed().items()]


def any_device_works() -> bool:
    """Whether the drivers that are visible now, without the ``cpu`` extra, can run a kernel."""
    return any(map(works, sorted(_listed(), key=_rank)))


def _start() -> None:
    global _is_started
    # Before taking the lock, which a child may have inherited in its held state.
    require_unforked()
    with _lock:
        if not _is_started:
            runtimes.enable_cpu_extra_if_needed()
            _is_started = True


def _selector() -> str:
    return os.environ.get("PYOPENCL_CTX", "").strip()


def _listed() -> dict[cl.Device, str]:
    """Every device, with its selector. Loaders and drivers report "none" as an error."""
    listed, platforms = {}, []
    with contextlib.suppress(cl.Error):
        platforms = cl.get_platforms()
    platforms += [extra for extra in runtimes.cpu_extra_platforms() if extra not in platforms]
    for platform_index, platform in enumerate(platforms):
        with contextlib.suppress(cl.Error):
            for index, device in enumerate(platform.get_devices()):
                listed[device] = f"{platform_index}:{index}"
    return listed


def _matching(selector: str, listed: dict[cl.Device, str]) -> list[cl.Device]:
    try:
        named = [device for device, where in listed.items() if where == selector]
        return named or list(cl.choose_devices(interactive=False, answers=selector.split(":")))
    except (cl.Error, RuntimeError):
        choices = "; ".join(
            f"'{where}' for {device.name.strip()} ({device.platform.name})"
            for device, where in listed.items()
        )
        raise DeviceError(
            f"PYOPENCL_CTX={selector!r} matches no device. Unset it, or use {choices}."
        ) from None


def _rank(device: cl.Device) -> int:
    if device.type & cl.device_type.GPU:
        # A card with memory of its own beats one built into the processor.
        with contextlib.suppress(cl.Error):
            if device.host_unified_memory:
                return 1
        return 0
    # Other kinds come last: the usual "accelerator" is an FPGA emulator.
    return 2 if device.type & cl.device_type.CPU else 3


def _problem(device: cl.Device) -> str | None:
    """Why the device can't run a kernel, or None if it can."""
    result = np.zeros(1, np.int32)
    try:
        context = cl.Context([device])
        queue = TrialQueue(context)
        program, log, refusal = compile_program(context, device, _PROBE_KERNEL, "")
        if refusal:
            return _first_error(log or str(refusal))
        # PoCL makes machine code only at the first launch, so a build alone proves little.
        kernel = cl.Kernel(program, "probe")
        out = driver_buffer(context, cl.mem_flags.WRITE_ONLY, result.nbytes)
        kernel.set_arg(0, out)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        read_buffer(queue, out, 0, result)
    except (cl.Error, DeviceError) as error:
        return _first_error(str(error) or type(error).__name__)
    return None if result[0] == 42 else "a test kernel gave the wrong result"


def _first_error(text: str) -> str:
    lines = text.splitlines()
    return next((line for line in lines if "error:" in line), lines[0]).strip()
