"""List the OpenCL devices, and whether each can compile a kernel."""

from __future__ import annotations

import argparse

import pyopencl as cl

from ..devices import DeviceReport, default_device, list_devices, survey
from ..errors import DeviceError
from ..units import format_size

_KINDS = {cl.device_type.GPU: "GPU", cl.device_type.CPU: "CPU"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Set PYOPENCL_CTX to a device's number, such as 0:0, to make it the default."


def main(args: argparse.Namespace) -> int:
    reports = survey()
    try:
        chosen = default_device()
    except DeviceError:
        # The list is most useful when nothing could be picked from it.
        for report in reports:
            print(_describe(report, chosen=False), flush=True)
        raise
    for report in reports:
        print(_describe(report, chosen=report.device == chosen))
    return 0


def _describe(report: DeviceReport, *, chosen: bool) -> str:
    device = report.device
    kind = next((name for flag, name in _KINDS.items() if device.type & flag), "accelerator")
    compiles = "yes" if report.problem is None else f"no ({report.problem})"
    listed = list_devices()
    choice = f"\n     choose:   Pool(device={listed.index(device)})" if device in listed else ""
    return (
        f"{report.selector}  {device.name.strip()} ({kind})"
        f"{'  <- Pool() picks this' if chosen else ''}\n"
        f"     driver:   {device.platform.name} {device.driver_version}\n"
        f"     memory:   {format_size(device.global_mem_size)}, "
        f"at most {format_size(device.max_mem_alloc_size)} in one buffer\n"
        f"     compiles: {compiles}{choice}"
    )
