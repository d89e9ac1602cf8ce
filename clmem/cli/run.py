"""Run an unchanged Python program with its OpenCL memory served by clmem."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
from argparse import ArgumentTypeError
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .mailbox import mailbox, reports_in
from .script import run_as_main
from .startup.sitecustomize import ImportWatcher, follow_new_processes
from .summary import Outcome

if TYPE_CHECKING:
    from .watch import Watch

# What clmem needs beyond pyopencl's imports. Later, a file beside the script could hide one.
_LATER_IMPORTS = (
    "charset_normalizer",
    "concurrent.futures",
    "fractions",
    "hashlib",
    "multiprocessing.connection",
)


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
        raise ArgumentTypeError("Name a module." if args.is_module else "Name a script.")
    _check_paths(None if args.is_module else command[0], args.record, args.timeline)
    if args.check:
        os.environ["CLMEM_CHECK"] = "1"
    if args.track:
        os.environ["CLMEM_TRACK"] = "1"
    # The script may replace or close sys.stderr.
    stream = sys.stderr
    with contextlib.ExitStack() as cleanup:
        run = _Run(args, cleanup)
        run.status = run_as_main(command, args.is_module)
        if os.getpid() != run.pid:
            return run.status
        outcome = run.outcome()
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            print(*outcome.lines(args.arrays_only), sep="\n", file=stream)
    return run.status % 256 or int(bool(outcome.problems))


class _Run:
    """Loads the rest of clmem only once the script has loaded pyopencl."""

    def __init__(self, args: argparse.Namespace, cleanup: contextlib.ExitStack) -> None:
        self.pid, self.status, self._cleanup = os.getpid(), 1, cleanup
        self._paths = [_emptied(path) for path in (args.record, args.timeline)]
        self._settings = cleanup.enter_context(mailbox()), not args.arrays_only
        self._watch: Watch | None = None
        follow_new_processes(*self._settings)
        for name in _LATER_IMPORTS:
            importlib.import_module(name)
        self._package: Any = None if "pyopencl" in sys.modules else _unload_package()
        self._imports = ImportWatcher(self._start)

    def _start(self) -> None:
        package = self._package
        # It need not be on the script's path.
        if package is not None and sys.modules.setdefault("clmem", package) is package:
            self._package.__spec__.loader.exec_module(package)
        from .recordings import start_recordings
        from .watch import Watch
        from .workers import follow_forks, follow_this_process

        if os.getpid() != self.pid:
            follow_this_process(*self._settings)
            return
        trace, timeline = self._paths
        start_recordings(trace, timeline, self._cleanup, lambda: self.status == 0)
        self._watch = Watch(self._settings[1])
        self._cleanup.callback(self._watch.close)
        follow_forks(self._watch, *self._settings)

    def outcome(self) -> Outcome:
        if self._imports.stop() and any(self._paths):
            self._start()
        own = Outcome()
        if self._watch is not None:
            self._watch.review(True)
            own = self._watch.outcome(True)
        return sum((Outcome(**report) for report in reports_in(self._settings[0])), own)


def _unload_package() -> ModuleType:
    """It was loaded in part. If the script imports it, that is to get all of it."""
    package = sys.modules["clmem"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "clmem"]:
        del sys.modules[name]
    return package


def _emptied(path: str | None) -> str | None:
    """Refuse a path before the script runs, and keep its meaning if that changes the folder."""
    try:
        # Opening a pipe would end its reader's input.
        if path is not None and not Path(path).is_fifo():
            open(path, "wb").close()
    except OSError as error:
        raise ArgumentTypeError(f"Cannot record to {path!r}: {error.strerror}.") from None
    return path and os.path.abspath(path)


def _check_paths(script: str | None, trace: str | None, timeline: str | None) -> None:
    if script is not None and not os.path.isfile(script):
        hint = "" if script.endswith(".py") else " Name a Python file, or a module after -m."
        raise ArgumentTypeError(f"There is no script {script!r}.{hint}")
    advice = "Give it a path of its own."
    for flag, path in (("--record", trace), ("--timeline", timeline)):
        if script and path and os.path.exists(path) and os.path.samefile(path, script):
            raise ArgumentTypeError(f"{flag} names the script itself. {advice}")
        if path and path.endswith(".py"):
            raise ArgumentTypeError(f"{flag} would overwrite {path!r}. {advice}")
    if trace and timeline and os.path.realpath(trace) == os.path.realpath(timeline):
        raise ArgumentTypeError(
            "--record and --timeline name one file. Give each a path of its own."
        )
    if timeline and Path(timeline).is_fifo():
        raise ArgumentTypeError(f"Cannot record to {timeline!r}. It must be a file, not a pipe.")
