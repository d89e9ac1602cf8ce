"""Follows a process that a program has started, and reports on it to ``clmem run``."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import multiprocessing.connection
import os
import sys
import threading
from typing import Any

from ..engine import is_forked
from ..errors import Error
from .mailbox import Sender
from .summary import Outcome
from .watch import Watch


class _Worker:
    """It reports at its exit, and early wherever it may get no further."""

    def __init__(self, address: str, all_buffers: bool) -> None:
        self._pid = os.getpid()
        # Guards the next two.
        self._lock = threading.RLock()
        self._sender, self._sent = Sender(address), Outcome()
        self.watch = Watch(all_buffers, f"process {self._pid}, ", self._send)
        atexit.register(self._report, True)
        # A fork ends with no exit handlers, and a worker is often killed once its result has come.
        self._report_before(os, "_exit", True)
        self._report_before(multiprocessing.connection.Connection, "_send_bytes", False)
        if sys.platform == "win32":
            self._report_before(multiprocessing.connection.PipeConnection, "_send_bytes", False)

    def _report_before(self, holder: Any, name: str, is_last: bool) -> None:
        original = getattr(holder, name)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            self._report(is_last)
            return original(*args, **kwargs)

        setattr(holder, name, call)

    def _report(self, is_last: bool) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(Error):  # The program's own calls will tell of a lost device.
                self.watch.review(is_last)
            self._send(is_last)

    def _send(self, is_last: bool = False) -> None:
        with self._lock:
            if (outcome := self.watch.outcome(is_last)) != self._sent:
                self._sent = outcome
                self._sender.send(dataclasses.asdict(outcome))


def follow_this_process(address: str, all_buffers: bool) -> None:
    follow_forks(_Worker(address, all_buffers).watch, address, all_buffers)


def follow_forks(watch: Watch, address: str, all_buffers: bool) -> None:
    def follow() -> None:
        nonlocal watch
        if not is_forked():  # Otherwise the child cannot use OpenCL.
            inherited, watch = watch, _Worker(address, all_buffers).watch
            inherited.close()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=follow)
