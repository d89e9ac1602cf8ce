"""Compare clmem with pyopencl's own ways of getting memory, interleaved in one process."""

from __future__ import annotations

import argparse
import json
import platform
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import cases
import launches
import pyopencl as cl
from harness import measure, table_rows
from peers import SOURCE

import clmem

KiB, MiB = 1 << 10, 1 << 20


def all_cases(tiny: bool) -> dict[str, list[Any]]:
    sizes = [4 * KiB] if tiny else [4 * KiB, 64 * KiB, MiB, 16 * MiB, 256 * MiB]
    traces = sorted((Path(__file__).parent / "traces").glob("*.csv"))
    return {
        "launch": [partial(launches.launch, kind) for kind in launches.KINDS],
        "step": [launches.step],
        "allocate": [cases.allocate],
        "arithmetic": [partial(cases.arithmetic, count) for count in (1, 2)],
        "loop": [partial(cases.loop, size, False) for size in sizes],
        "drift": [partial(cases.loop, size, True) for size in sizes],
        "queues": [partial(cases.two_queues, 4 * KiB if tiny else MiB)],
        "threads": [partial(cases.threads, size) for size in sizes[:1] + sizes[2:3]],
        "traces": [partial(cases.trace, path, 6 if tiny else None) for path in traces],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(all_cases(False)), help="groups to run")
    parser.add_argument("--rounds", type=int, default=21, help="samples of each contender")
    parser.add_argument("--seconds", type=float, default=0.02, help="of each sample")
    parser.add_argument("--tiny", action="store_true", help="only show that everything runs")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the results here")
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")
    warnings.simplefilter("ignore", cl.CompilerWarning)

    with clmem.Pool(check=False) as first:
        queue, device = first.queue, first.queue.device
    program = cl.Program(queue.context, SOURCE).build()
    report: dict[str, Any] = {
        "device": device.name.strip(),
        "driver": f"{device.platform.name} {device.driver_version}",
        "software": f"Python {platform.python_version()}, pyopencl {cl.VERSION_TEXT}",
        "results": [],
    }
    print(f"{report['device']}; {report['driver']}; {report['software']}")
    print("Spread is the interquartile range over the median.")
    for group, makers in all_cases(args.tiny).items():
        for make in makers if not args.only or group in args.only else ():
            rounds = 2 if args.tiny else min(args.rounds, 5) if group == "traces" else args.rounds
            with clmem.Pool(queue, check=False) as pool:
                result = measure(make(pool, program), rounds, 0 if args.tiny else args.seconds)
            report["results"].append(result)
            print("", *table_rows(result), sep="\n", flush=True)
            if args.json:
                args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
