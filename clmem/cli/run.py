"""Run an unchanged Python program with its OpenCL memory served by clmem."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

from ..diagnostics.recording import Recording, TraceRecording
from ..diagnostics.timeline import Timeline
from ..engine import Engine
from ..errors import ArgumentError
from ..interop.commands import report_commands
from ..interop.patches import Patches
from ..interop.tally import Tally
from ..pool import observers
from ..sizes import format_size
from .script import run_as_main
from .watch import Outcome, Watch
from .workers import Workers

_MOST_POOLS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="look for writes out of bounds")
    parser.add_argument("--track", action="store_true", help="say which lines hold the most memory")
    parser.add_argument("--timeline", metavar="PATH", help="write a timeline that Perfetto opens")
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
    _check_paths(None if args.is_module else command[0], args.record, args.timeline)
    if args.check:
        os.environ["CLMEM_CHECK"] = "1"
    if args.track:
        os.environ["CLMEM_TRACK"] = "1"
    status = 1
    with contextlib.ExitStack() as cleanup:
        if args.record is not None:
            trace = TraceRecording(args.record)
            cleanup.callback(trace.close)
            _follow_pools(trace, cleanup)
        if args.timeline is not None:
            timeline = Timeline(args.timeline)
            cleanup.callback(lambda: timeline.close(waits=status == 0))
            _follow_pools(timeline, cleanup)
            _follow_commands(timeline, cleanup)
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


def _check_paths(script: str | None, trace: str | None, timeline: str | None) -> None:
    if script is not None and not os.path.isfile(script):
        hint = "" if script.endswith(".py") else " Name a Python file, or a module after -m."
        raise ArgumentError(f"There is no script {script!r}.{hint}")
    for flag, path in (("--record", trace), ("--timeline", timeline)):
        if script and path and os.path.exists(path) and os.path.samefile(path, script):
            raise ArgumentError(f"{flag} names the script itself. Give it a path of its own.")
        if path and path.endswith(".py"):
            raise ArgumentError(f"{flag} would overwrite {path!r}. Give it a path of its own.")
    if trace and timeline and os.path.realpath(trace) == os.path.realpath(timeline):
        raise ArgumentError("--record and --timeline name one file. Give each a path of its own.")


def _follow_pools(recording: Recording, cleanup: contextlib.ExitStack) -> None:
    parent = os.getpid()

    def attach(engine: Engine) -> None:
        if os.getpid() == parent:
            recording.attach(engine)

    observers.append(attach)
    cleanup.callback(observers.remove, attach)


def _follow_commands(timeline: Timeline, cleanup: contextlib.ExitStack) -> None:
    patches = Patches(lambda patches: report_commands(patches, timeline.add_foreign))
    patches.acquire()
    cleanup.callback(patches.release)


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
