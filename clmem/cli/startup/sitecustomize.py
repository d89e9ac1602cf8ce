"""Python imports this as it starts, in each process below ``clmem run``.

It imports clmem only once the process has imported pyopencl, since many never do, and others set
variables first that NumPy or pyopencl read as they load.
"""

from __future__ import annotations

import _thread
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Iterator


class ImportWatcher:
    """Calls `start` as soon as pyopencl has been imported."""

    def __init__(self, start: Callable[[], None]) -> None:
        self._start, self._is_searching = start, False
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
        if name != "pyopencl" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_start(module: types.ModuleType) -> None:
            execute(module)
            if self.stop():
                with _unlocked(name):
                    self._start()

        spec.loader.exec_module = execute_and_start  # type: ignore[method-assign]
        return spec


@contextlib.contextmanager
def _unlocked(module: str) -> Iterator[None]:
    """Another thread may be waiting for it, while holding a submodule that clmem needs."""
    lock = importlib._bootstrap._get_module_lock(module)  # type: ignore[attr-defined]
    with contextlib.ExitStack() as afterwards:
        if lock.owner == _thread.get_ident():
            lock.release()
            afterwards.callback(lock.acquire)
        yield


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
