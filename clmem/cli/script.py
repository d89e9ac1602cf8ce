"""Runs a script or a module in this process, as ``python`` would."""

from __future__ import annotations

import atexit
import builtins
import os
import runpy
import sys
import threading
import traceback
import types
from pathlib import Path


def run_as_main(command: list[str], is_module: bool) -> int:
    """Run it to the end of its threads and exit handlers, and return the exit status."""
    # Not `runpy.run_path`, which takes the module away again: threads may still need it.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    # multiprocessing gave this name to the old one. Its workers' classes are pickled under it.
    sys.modules["__mp_main__"] = main
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        if is_module:
            sys.argv, sys.path[0] = ["-m", *command[1:]], os.getcwd()
            runpy._run_module_as_main(command[0])  # type: ignore[attr-defined]
        else:
            path = os.path.abspath(command[0])
            sys.argv, sys.path[0] = command, os.path.dirname(os.path.realpath(path))
            vars(main).update(__file__=path, __cached__=None)
            exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))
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
        _shut_down()
    return 0


def _shut_down() -> None:
    """Wait for threads and run the exit handlers, among which is the wait for workers."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except BaseException:
        # The interpreter goes on too. An executor that is just closing can raise here.
        traceback.print_exc()
    atexit._run_exitfuncs()
