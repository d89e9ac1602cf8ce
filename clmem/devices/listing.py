"""The machine's hardware, each piece once, and the ways to name one."""

from __future__ import annotations

import functools
import numbers

import pyopencl as cl

from ..errors import ArgumentError, UnknownDeviceError
from . import choice, runtimes


def list_devices() -> list[cl.Device]:
    """Return the devices, best first and in a stable order, with each piece of hardware once.

    Drivers that cannot run a kernel are left out.
    """
    kept: list[cl.Device] = []
    for device in choice.ranked():
        if not any(_may_be_the_same(device, other) for other in kept) and _works(device.platform):
            kept.append(device)
    return kept


def find_device(wanted: object) -> cl.Device:
    """Return the device that is `wanted`, has that index, or has that in its name."""
    if isinstance(wanted, cl.Device):
        return wanted
    check_name(wanted, "one of clmem.list_devices(), its index or a part of its name")
    return _devices_named(wanted)[0]


def devices_to_share(wanted: int | str | None) -> list[cl.Device]:
    """Return the devices among which a machine's processes are spread."""
    return choice.equals_of_default(list_devices()) if wanted is None else _devices_named(wanted)


def _devices_named(wanted: object) -> list[cl.Device]:
    """Return the device with this index, or the identical ones with this in their name."""
    devices = list_devices()
    if not devices:
        raise UnknownDeviceError(f"No OpenCL device can run a kernel. {runtimes.advice()}")
    choices = "; ".join(f"{at} for {device.name.strip()}" for at, device in enumerate(devices))
    if not isinstance(wanted, str):
        found = [device for at, device in enumerate(devices) if at == wanted]
    elif (text := wanted.strip().casefold()) in map(str, range(len(devices))):
        raise ArgumentError(f"device={wanted!r} is text. For the index, pass the integer {text}.")
    else:
        found = [device for device in devices if text == device.name.strip().casefold()]
        found = found or [device for device in devices if text in device.name.casefold()]
    if not found:
        raise UnknownDeviceError(f"device={wanted!r} matches no device. Use {choices}.")
    if len({device.name for device in found}) > 1:
        raise UnknownDeviceError(f"device={wanted!r} matches different devices. Use {choices}.")
    return found


def check_name(wanted: object, choices: str) -> None:
    is_index = isinstance(wanted, numbers.Integral) and not isinstance(wanted, bool)
    if not (is_index or (isinstance(wanted, str) and wanted.strip())):
        raise ArgumentError(f"device must be {choices}, not {wanted!r}.")


def _may_be_the_same(first: cl.Device, second: cl.Device) -> bool:
    """pyopencl has no identifier that holds across drivers, and each names a device its own way."""
    if first.platform == second.platform:
        return False
    if first.type & second.type & cl.device_type.CPU:
        return True
    if not first.type & second.type & cl.device_type.GPU or first.vendor_id != second.vendor_id:
        return False
    # Two versions of one driver may each serve other models.
    return bool(first.platform.name != second.platform.name or first.name == second.name)


@functools.cache
def _works(platform: cl.Platform) -> bool:
    """One device is enough: each try opens a context, which is slow and takes memory."""
    return any(map(choice.works, platform.get_devices()))
