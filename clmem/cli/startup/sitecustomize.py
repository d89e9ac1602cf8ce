"""Python imports this as it starts, in each process below ``clmem run``.

It imports clmem only once the process has imported pyopencl, since many never do, and others set
variables first that NumPy or pyopencl read as they load.
"""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import TypeVar

A = TypeVar("A")
R = TypeVar("R")


class ImportWatcher:
    """Calls `start` once pyopencl, or the part of clmem that needs it, has been imported."""

    def __init__(self, start: Callable[[], None]) -> None:
        self._start, self._is_busy = start, False
        if "pyopencl" in sys.modules:
            start()
        else:
            sys.meta_path.insert(0, self)

    def stop(self) -> bool:
        """Return whether it was still waiting."""
        if is_waiting := self in sys.meta_path:
            sys.meta_path.remove(self)
        return is_waiting

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        # clmem imports pyopencl, and cannot be used before its own import has ended.
        if self._is_busy or not (name == "pyopencl" or name.partition(".")[0] == "clmem"):
            return None
        spec = self._unwatched(importlib.util.find_spec, name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_start(module: types.ModuleType) -> None:
            self._unwatched(execute, module)
            if self.stop():
                self._start()

        spec.loader.exec_module = execute_and_start  # type: ignore[method-assign]
        return spec

    def _unwatched(self, function: Callable[[A], R], argument: A) -> R:
        self._is_busy = True
        try:
            return function(argument)
        finally:
            self._is_busy = False


def follow_new_processes(address: str, all_buffers: bool) -> None:
    paths = [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]
    os.environ.update(
        PYTHONPATH=os.pathsep.join(filter(None, paths)),
        CLMEM_RUN_PREFIX=sys.prefix,
        CLMEM_RUN_MAILBOX=address,
        CLMEM_RUN_ALL_BUFFERS=str(int(all_buffers)),
    )


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != folder]
    # Another installation of Python need not have clmem.
    if os.environ.get("CLMEM_RUN_PREFIX") == sys.prefix:
        settings = os.environ["CLMEM_RUN_MAILBOX"], os.environ["CLMEM_RUN_ALL_BUFFERS"] == "1"
        ImportWatcher(
            lambda: importlib.import_module("clmem.cli.workers").follow_this_process(*settings)
        )
    # The environment may have a module of this name, which this one has hidden.
    own = sys.modules.pop("sitecustomize")
    try:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)


if __name__ == "sitecustomize":
    _start()
