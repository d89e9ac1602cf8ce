"""Run an unchanged Python program with its OpenCL memory served by clmem."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

from ..diagnostics.recording import Recording
from ..engine.core import Engine
from ..errors import ArgumentError
from ..interop.tally import Tally
from ..pool import observers
from ..sizes import format_size
from .script import run_as_main
from .watch import Outcome, Watch
from .workers import Workers

_MOST_POOLS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="look for writes out of bounds")
    parser.add_argument("--record", metavar="PATH", help="write an allocation trace")
    parser.add_argument(
        "--arrays-only", action="store_true", help="serve only arrays that are given no allocator"
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="run a module, as python -m does"
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="script.py ...", help="with its own arguments"
    )


def main(args: argparse.Namespace) -> int:
    command = args.command[args.command[:1] == ["--"] :]
    if not command:
        raise ArgumentError("Name a module." if args.is_module else "Name a script.")
    if not args.is_module:
        _check_script(command[0], args.record)
    if args.check:
        os.environ["CLMEM_CHECK"] = "1"
    with contextlib.ExitStack() as cleanup:
        if args.record:
            _record(args.record, cleanup)
        watch = Watch(not args.arrays_only)
        workers = cleanup.enter_context(contextlib.closing(Workers(not args.arrays_only, watch)))
        # The script may replace or close sys.stderr.
        stream = sys.stderr
        status = run_as_main(command, args.is_module)
        if not workers.is_parent():
            return status
        watch.review()
        outcomes = [watch.outcome(""), *workers.outcomes()]
        watch.close()
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            print(*_summary(outcomes, args.arrays_only), sep="\n", file=stream)
    return status % 256 or int(any(outcome.problems for outcome in outcomes))


def _check_script(script: str, trace: str | None) -> None:
    if not os.path.isfile(script):
        hint = "" if script.endswith(".py") else " Name a Python file, or a module after -m."
        raise ArgumentError(f"There is no script {script!r}.{hint}")
    if trace and os.path.exists(trace) and os.path.samefile(trace, script):
        raise ArgumentError("--record names the script itself. Give the trace a path of its own.")


def _record(path: str, cleanup: contextlib.ExitStack) -> None:
    recording, parent = Recording(path), os.getpid()

    def attach(engine: Engine) -> None:
        if os.getpid() == parent:
            recording.attach(engine.state)

    cleanup.callback(recording.close)
    observers.append(attach)
    cleanup.callback(observers.remove, attach)


def _summary(outcomes: list[Outcome], arrays_only: bool) -> list[str]:
    notes = [problem for outcome in outcomes for problem in outcome.problems]
    pools = sorted((pool for outcome in outcomes for pool in outcome.pools), key=lambda p: -p[0])
    notes += ["\n".join(lines) for _, lines in pools[:_MOST_POOLS]]
    if len(pools) > _MOST_POOLS:
        notes.append(f"these are the largest of {len(pools):,} pools.")
    if pools:
        requests, nbytes = map(sum, zip(*(outcome.served for outcome in outcomes), strict=True))
        notes.append(f"served {_requests(requests, nbytes)}.")
    else:
        notes.append("served nothing: it saw no pyopencl arrays or buffers that it can pool.")
    left = Tally()
    for outcome in outcomes:
        for reason, (requests, nbytes) in outcome.left.items():
            left.add(reason, nbytes, requests)
    for reason, total in sorted(left.totals().items(), key=lambda item: -item[1][1]):
        notes.append(f"left to the driver {_requests(*total)}: {reason}.")
    if arrays_only:
        notes.append("left to the driver, uncounted: all other buffers, as --arrays-only asks.")
    return [f"clmem: {note}" for note in notes]


def _requests(count: int, nbytes: int) -> str:
    return f"{count:,} request{'s' * (count != 1)} for {format_size(nbytes)} ({nbytes:,} bytes)"
