"""Follows one pool, or several, and has what they do written to a file as they go."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator

from ..engine import books
from ..engine.core import Engine
from ..engine.inventory import Log
from ..engine.state import PoolState
from ..engine.system import is_forked
from .traces.writer import TraceWriter


class Recording(ABC):
    """A subclass opens its file before it calls this constructor."""

    def __init__(self) -> None:
        self._log = Log(self.write_news)
        # By their keys in the log.
        self._states: dict[int, PoolState] = {}
        # Keeps the file in order when the worker and the user both write.
        self._lock = threading.RLock()
        atexit.register(self.write_news)

    def attach(self, engine: Engine) -> None:
        self._states[books.key_in_logs(engine.state)] = engine.state
        books.attach_log(engine.state, self._log)

    def write_news(self) -> None:
        if not is_forked():
            with self._lock:
                self._write()

    def close(self, waits: bool = True) -> None:
        """Finish the file, and raise if any of it could not be written."""
        atexit.unregister(self.write_news)
        if is_forked():
            return
        try:
            self._stop(waits)
        finally:
            # At exit the worker may have been stopped for good while it was writing.
            if self._lock.acquire(blocking=not sys.is_finalizing()):
                try:
                    self._finish()
                finally:
                    self._lock.release()

    def _stop(self, waits: bool) -> None:
        for state in list(self._states.values()):
            books.detach_log(state, self._log)

    @abstractmethod
    def _write(self) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...

    @contextlib.contextmanager
    def following(self, engine: Engine) -> Iterator[None]:
        is_normal = False
        try:
            self.attach(engine)
            yield
            is_normal = True
        finally:
            self.close(is_normal)


class TraceRecording(Recording):
    """An allocation trace. Its reserved bytes are those of all its pools together."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._writer = TraceWriter(path)
        self._reserved: dict[int, int] = {}
        super().__init__()

    def _write(self) -> None:
        for time, pool, block, nbytes, reserved, _ in self._log.take_rows():
            self._reserved[pool] = reserved
            # An allocation of no bytes only ends the block's earlier buffer.
            self._writer.allocated(block, nbytes, sum(self._reserved.values()), time)
        self._writer.flush()

    def _finish(self) -> None:
        self._write()
        self._writer.close()


@contextlib.contextmanager
def record(engine: Engine, path: str | os.PathLike[str]) -> Iterator[None]:
    engine.state.require_open()
    with TraceRecording(path).following(engine):
        yield
