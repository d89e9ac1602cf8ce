"""Replay an allocation trace on clmem and on pyopencl's pool, with no device."""

from __future__ import annotations

import argparse
import sys

from ..diagnostics.traces.reader import read_trace
from ..diagnostics.traces.replay import Replay, replay
from ..sizes import parse_size
from ..units import format_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", help="a CSV file from pool.record() or clmem run --record")
    parser.add_argument(
        "--limit",
        metavar="SIZE",
        help="the memory that each pool may reserve, such as 512MiB; exit with 1 if clmem runs out",
    )


def main(args: argparse.Namespace) -> int:
    limit = None if args.limit is None else parse_size(args.limit, "--limit")
    result = replay(read_trace(args.trace, warn), limit)
    print(
        f"{args.trace}: {_count(result.allocations, 'allocation')}, {_count(result.frees, 'free')}"
    )
    print(f"Peak live: {_exactly(result.peak_live)}")
    if limit is not None:
        print(f"Limit: {_exactly(limit)}")
    print(f"\n{_table(result)}")
    failures = [(run.name, run.ran_out_at) for run in result.runs if run.ran_out_at]
    if failures:
        print()
    for name, operation in failures:
        print(
            f"{name}: out of memory at line {operation.line}, asking for "
            f"{format_size(operation.nbytes)} with "
            f"{format_size(operation.live - operation.nbytes)} live."
        )
    if result.clmem.ran_out_at:
        print(f"This trace needs a limit of at least {_exactly(result.peak_live)}.")
        return 1
    return 0


def warn(message: str) -> None:
    print(f"clmem: warning: {message}", file=sys.stderr)


def _table(result: Replay) -> str:
    def ratio(reserved: int) -> str:
        return f"{reserved / result.peak_live:.2f}x" if result.peak_live else "-"

    rows = [("Pool", "Peak reserved", "Over live", "Driver allocations")]
    for run in result.runs:
        if run.ran_out_at:
            # Figures for part of a trace would look better than those for all of it.
            rows.append((run.name, "ran out", "-", "-"))
        else:
            peak, calls = run.peak_reserved, run.model.driver_allocations
            rows.append((run.name, format_size(peak), ratio(peak), f"{calls:,}"))
    if (recorded := result.peak_recorded) is not None:
        rows.append(("as recorded", format_size(recorded), ratio(recorded), "-"))
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        f"{name:{width}}  {reserved:>13}  {over:>9}  {driver:>18}"
        for name, reserved, over, driver in rows
    )


def _exactly(nbytes: int) -> str:
    return format_size(nbytes) + (f" ({nbytes} bytes)" if nbytes >= 1024 else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
