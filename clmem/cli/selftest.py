"""Try clmem's promises on this machine's device, and print a report."""

from __future__ import annotations

import argparse
import dataclasses
import json
import platform
import sys
import textwrap
import time
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from .. import __version__
from ..devices import default_device, runtimes
from ..devices.traits import traits_of
from ..errors import ArgumentError
from ..selftest import exits, promises
from ..selftest.children import Outcome, run_as_child, run_child

CHECKS: dict[str, Callable[[], object]] = {
    "reuse across queues": promises.reuse_across_queues,
    "views and copies": promises.views_and_copies,
    "pinned transfers": promises.pinned_transfers,
    "spilling": promises.spilling,
    "threads": promises.threads,
    "exit with work in flight": exits.work_in_flight,
    "exit with work held back": exits.gate_never_opened,
    "exit with threads at work": exits.daemon_threads_at_work,
    "exit with lent memory": exits.arrays_and_lent_buffers_alive,
}
# It gets this process's import path, since the working folder may hold another clmem.
_CHILD = f"""
import sys
sys.path[:] = sys.argv[3:]
from {__name__} import child_main
child_main(sys.argv[1], float(sys.argv[2]))
"""
_DEVICE = "device"
_MOST_ERROR_LINES = 30
_LONGEST_TIMEOUT = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=float,
        default=30,
        metavar="SECONDS",
        help="after which a check counts as hung (default: 30)",
    )
    parser.epilog = "It tries the device that Pool() picks. Set PYOPENCL_CTX to try another."


def main(args: argparse.Namespace) -> int:
    """This process makes no OpenCL call, so that no driver can keep it from reporting."""
    if not 0 < args.timeout <= _LONGEST_TIMEOUT:
        raise ArgumentError(
            f"--timeout must be seconds, more than 0 and up to {_LONGEST_TIMEOUT}, "
            f"not {args.timeout:g}."
        )
    print(
        f"clmem {__version__}, pyopencl {cl.VERSION_TEXT}, NumPy {np.__version__}, "
        f"Python {platform.python_version()}, {platform.platform()}",
        flush=True,
    )
    runtimes.enable_cpu_extra_if_needed()
    found = _run(_DEVICE, args.timeout)
    if not (described := [line for line in found.output.splitlines() if line.startswith('{"')]):
        print(f"Opening a device: {found.problem}")
        if "DeviceError" not in str(found.problem):  # That one says it all.
            _show_errors({"Opening a device": found})
        return 1
    facts = json.loads(described[-1])
    traits = ", ".join(f"{name}={value}" for name, value in facts["traits"].items())
    print(f"Device: {facts['device']}\nDriver: {facts['driver']}")
    print(textwrap.fill(f"Traits: {traits}", 100, subsequent_indent=" " * 8), end="\n\n")
    if facts["traits"]["is_simulator"]:
        raise ArgumentError("The checks hold commands back and use threads. Oclgrind cannot.")
    failures = {}
    for name in CHECKS:
        print(f"{name:28}", end="", flush=True)
        started, outcome = time.perf_counter(), _run(name, args.timeout)
        print(outcome.problem or f"ok  {time.perf_counter() - started:4.1f} s", flush=True)
        if outcome.problem:
            failures[name] = outcome
    _show_errors(failures)
    print(f"\n{len(CHECKS) - len(failures)} of {len(CHECKS)} checks passed.")
    return int(bool(failures))


def _run(name: str, timeout: float) -> Outcome:
    return run_child(["-c", _CHILD, name, str(timeout), *map(str, sys.path)], timeout)


def _show_errors(failures: dict[str, Outcome]) -> None:
    for name, outcome in failures.items():
        if lines := outcome.errors.strip().splitlines()[-_MOST_ERROR_LINES:]:
            print(f"\n{name}:", *lines, sep="\n    ")
    if any(str(outcome.problem).startswith("HUNG") for outcome in failures.values()):
        print("\nIf this machine may only be slow, try a longer --timeout.")


def _describe_device() -> None:
    device = default_device()
    facts = {
        "device": device.name.strip(),
        "driver": f"{device.platform.name}, {device.driver_version}, {device.version.strip()}",
        "traits": dataclasses.asdict(traits_of(device)),
    }
    print(f"\n{json.dumps(facts)}")


def child_main(name: str, timeout: float) -> None:
    run_as_child(_describe_device if name == _DEVICE else CHECKS[name], timeout)
