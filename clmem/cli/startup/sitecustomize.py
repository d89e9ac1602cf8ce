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


class _ImportWatcher:
    def __init__(self) -> None:
        self._settings = os.environ["CLMEM_RUN_FOLDER"], os.environ["CLMEM_RUN_ALL_BUFFERS"] == "1"
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        # clmem imports pyopencl, and cannot be used before its own import has ended.
        if name not in ("clmem", "pyopencl") or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_follow(module: types.ModuleType) -> None:
            is_first = self in sys.meta_path
            if is_first:
                sys.meta_path.remove(self)
            execute(module)
            if is_first:
                importlib.import_module("clmem.cli.workers").follow_this_process(*self._settings)

        spec.loader.exec_module = execute_and_follow  # type: ignore[method-assign]
        return spec


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != folder]
    # Another installation of Python need not have clmem.
    if os.environ.get("CLMEM_RUN_PREFIX") == sys.prefix:
        sys.meta_path.insert(0, _ImportWatcher())
    # The environment may have a module of this name, which this one has hidden.
    own = sys.modules.pop("sitecustomize")
    try:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)


if __name__ == "sitecustomize":
    _start()
