"""Run an unchanged Python script with clmem as the allocator of pyopencl's arrays."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import os
import sys
import threading
import types
from pathlib import Path

from ..diagnostics.check import CheckedEngine
from ..diagnostics.recording import Recording
from ..diagnostics.report import summary
from ..engine.core import Engine
from ..engine.state import PoolState
from ..engine.system import is_forked
from ..errors import ArgumentError, Error
from ..interop.installation import install
from ..pool import observers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="look for writes out of bounds")
    parser.add_argument("--record", metavar="PATH", help="write an allocation trace")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="script.py ...", help="with its own arguments"
    )


def main(args: argparse.Namespace) -> int:
    command = args.command[args.command[:1] == ["--"] :]
    if not command or not os.path.isfile(script := command[0]):
        raise ArgumentError(f"There is no script {command[0]!r}." if command else "Name a script.")
    if args.record and os.path.exists(args.record) and os.path.samefile(args.record, script):
        raise ArgumentError("--record names the script itself. Give the trace a path of its own.")
    if args.check:
        os.environ["CLMEM_CHECK"] = "1"
    # An engine would keep its pool open, so only those with guards to look at are held.
    states: list[PoolState] = []
    checked: list[CheckedEngine] = []
    with contextlib.ExitStack() as cleanup:
        recording = Recording(args.record) if args.record else None
        if recording:
            cleanup.callback(recording.close)

        def observe(engine: Engine) -> None:
            states.append(engine.state)
            if isinstance(engine, CheckedEngine):
                checked.append(engine)
            if recording:
                recording.attach(engine.state)

        observers.append(observe)
        cleanup.callback(observers.remove, observe)
        cleanup.enter_context(install())
        # The script may replace or close sys.stderr.
        stream = sys.stderr
        status = _run_script(command)
        if is_forked():
            return status
        problems = [problem for engine in checked if (problem := _last_check(engine))]
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            print(*problems, *_summary(states), sep="\n", file=stream)
    return status or int(bool(problems))


def _run_script(command: list[str]) -> int:
    """Run it as ``python`` would, and return the exit status."""
    path = os.path.abspath(command[0])
    sys.argv = command
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    # Not runpy, which takes the module away again: exit handlers and threads may still need it.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__file__=path, __builtins__=builtins, __cached__=None, __annotations__={})
    try:
        code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
        exec(code, vars(module))
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        # What the interpreter does next: wait for the script's threads, which may still allocate.
        threading._shutdown()  # type: ignore[attr-defined]
    return 0


def _last_check(engine: CheckedEngine) -> str | None:
    """Look at the guards of the buffers that the script held to its end."""
    try:
        engine.last_review()
    except Error as error:
        return f"clmem: {type(error).__name__}: {error}"
    return None


def _summary(states: list[PoolState]) -> list[str]:
    lines = []
    for state in states:
        state.refresh()
        lines += summary(f"clmem: {state.device_name}", state.cache.stats(), state.limit)
    return lines or ["clmem: the script made no pyopencl arrays and no pools."]
