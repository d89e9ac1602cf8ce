"""Run an unchanged Python script with clmem as the allocator of pyopencl's arrays."""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Hashable

from .. import process, recording
from ..core import Core
from ..errors import ArgumentError, Error
from ..installation import install
from ..report import summary
from ..traces.writer import TraceWriter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="look for writes out of bounds")
    parser.add_argument("--record", metavar="PATH", help="write an allocation trace")
    parser.add_argument("script", help="the Python file to run")
    parser.add_argument("args", nargs=argparse.REMAINDER, help="the script's own arguments")


class _Tap:
    """One pool's line to a trace that several share. Reserved bytes are those of them all."""

    _lock = threading.RLock()

    def __init__(self, writer: TraceWriter, cores: list[Core]) -> None:
        self._writer = writer
        self._cores = cores

    def allocated(self, key: Hashable, nbytes: int, reserved: int) -> None:
        with self._lock:
            self._writer.allocated(key, nbytes, self._reserved())

    def freed(self, key: Hashable, reserved: int) -> None:
        with self._lock:
            self._writer.freed(key, self._reserved())

    def flush(self) -> None:
        with self._lock:
            self._writer.flush()

    def _reserved(self) -> int:
        return sum(core.cache.reserved for core in self._cores)


def main(args: argparse.Namespace) -> int:
    if not os.path.exists(args.script):
        raise ArgumentError(f"There is no script {args.script!r}.")
    if args.record and os.path.exists(args.record) and os.path.samefile(args.record, args.script):
        raise ArgumentError("--record names the script itself. Give the trace a path of its own.")
    if args.check:
        os.environ["CLMEM_CHECK"] = "1"
    cores: list[Core] = []
    with contextlib.ExitStack() as cleanup:
        writer = TraceWriter(args.record) if args.record else None
        if writer:
            cleanup.callback(writer.close)

        def observe(core: Core) -> None:
            cores.append(core)
            if writer:
                tap = _Tap(writer, cores)
                recording.attach(core, tap)
                cleanup.callback(recording.detach, core, tap)

        process.observers.append(observe)
        cleanup.callback(process.observers.remove, observe)
        cleanup.enter_context(install())
        status = _run_script(args.script, args.args)
        if process.is_forked():
            return status
        is_clean = all([_last_check(core) for core in cores if core.checker])  # noqa: C419
        _print_summary(cores)
    return status or int(not is_clean)


def _run_script(path: str, arguments: list[str]) -> int:
    """Run it as ``python path arguments`` would, and return the exit status."""
    sys.argv = [path, *arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals.get("__name__") != "__main__":
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        # The interpreter would wait for these too, and they may still be allocating.
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
    return 0


def _last_check(core: Core) -> bool:
    """Look at the guards of the buffers that the script held to its end."""
    gc.collect()
    assert core.checker is not None
    try:
        core.checker.inspect_remaining()
    except Error as error:
        print(f"clmem: {type(error).__name__}: {error}", file=sys.stderr)
        return False
    return True


def _print_summary(cores: list[Core]) -> None:
    sys.stdout.flush()
    for core in cores:
        lines = summary(f"clmem: {core.device_name}", core.stats(), core.cache.limit)
        print(*lines, sep="\n", file=sys.stderr)
    if not cores:
        print("clmem: the script made no pyopencl arrays and no pools.", file=sys.stderr)
