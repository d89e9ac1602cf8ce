"""Follows a program into the Python processes that it starts. Each leaves its outcome in a file."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import json
import multiprocessing.connection
import os
import shutil
import sys
import tempfile
import threading
import uuid
from pathlib import Path
from typing import Any

from ..engine import is_forked
from ..errors import Error
from .watch import Outcome, Watch


class Workers:
    """The parent's side. It passes its settings on through the environment."""

    def __init__(self, all_buffers: bool, watch: Watch) -> None:
        self._parent = os.getpid()
        self._folder = tempfile.mkdtemp(prefix="clmem-run-")
        paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
        os.environ.update(
            PYTHONPATH=os.pathsep.join(filter(None, paths)),
            CLMEM_RUN_PREFIX=sys.prefix,
            CLMEM_RUN_FOLDER=self._folder,
            CLMEM_RUN_ALL_BUFFERS=str(int(all_buffers)),
        )
        _follow_forks(watch, self._folder, all_buffers)

    def is_parent(self) -> bool:
        return os.getpid() == self._parent

    def outcomes(self) -> list[Outcome]:
        paths = sorted(Path(self._folder).glob("*.json"))
        return [Outcome(**json.loads(path.read_bytes())) for path in paths]

    def close(self) -> None:
        if self.is_parent():
            shutil.rmtree(self._folder, ignore_errors=True)


class _Worker:
    """A worker's side. It reports at its exit, and early wherever it may get no further."""

    def __init__(self, folder: str, all_buffers: bool) -> None:
        self._pid = os.getpid()
        self._path = Path(folder, f"{self._pid}-{uuid.uuid4()}.json")
        # Guards the file and `_written`.
        self._lock = threading.RLock()
        self._written = Outcome()
        self.watch = Watch(all_buffers, self._write)
        atexit.register(self.report)
        # A fork ends with no exit handlers, and a worker is often killed once its result has come.
        self._report_before(os, "_exit")
        self._report_before(multiprocessing.connection.Connection, "_send_bytes")
        if sys.platform == "win32":
            self._report_before(multiprocessing.connection.PipeConnection, "_send_bytes")

    def _report_before(self, holder: Any, name: str) -> None:
        original = getattr(holder, name)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            self.report()
            return original(*args, **kwargs)

        setattr(holder, name, call)

    def report(self) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(Error):  # The program's own calls will tell of a lost device.
                self.watch.review()
            self._write()

    def _write(self) -> None:
        with self._lock:
            outcome = self.watch.outcome(f"process {self._pid}, ")
            if outcome == self._written:
                return
            self._written, draft = outcome, self._path.with_suffix(".draft")
            with contextlib.suppress(OSError):  # It may have outlived the run, and its folder.
                draft.write_text(json.dumps(dataclasses.asdict(outcome)))
                draft.replace(self._path)


def follow_this_process(folder: str, all_buffers: bool) -> None:
    _follow_forks(_Worker(folder, all_buffers).watch, folder, all_buffers)


def _follow_forks(watch: Watch, folder: str, all_buffers: bool) -> None:
    def follow() -> None:
        nonlocal watch
        if not is_forked():  # Otherwise the child cannot use OpenCL.
            inherited, watch = watch, _Worker(folder, all_buffers).watch
            inherited.close()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=follow)
