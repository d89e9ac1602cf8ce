"""Writes the allocations of one pool, or of several, to a trace."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator

from ..engine import books
from ..engine.core import Engine
from ..engine.inventory import Log
from ..engine.state import PoolState
from ..engine.system import is_forked
from .traces.writer import TraceWriter


class Recording:
    """One trace. Its reserved bytes are those of all its pools together."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._writer = TraceWriter(path)
        self._log = Log(self._write_rows)
        self._states: list[PoolState] = []
        self._reserved: dict[int, int] = {}
        # Keeps the rows in order when the worker and the user both write.
        self._lock = threading.RLock()
        atexit.register(self._write_rows)

    def attach(self, state: PoolState) -> None:
        self._states.append(state)
        books.attach_log(state, self._log)

    def close(self) -> None:
        """Finish the file, and raise if any of it could not be written."""
        atexit.unregister(self._write_rows)
        if is_forked():
            return
        try:
            for state in self._states:
                books.detach_log(state, self._log)
        finally:
            # At exit the worker may have been stopped for good while it was writing.
            if self._lock.acquire(blocking=not sys.is_finalizing()):
                try:
                    self._write_rows()
                    self._writer.close()
                finally:
                    self._lock.release()

    def _write_rows(self) -> None:
        if is_forked():
            return
        with self._lock:
            for time, pool, block, nbytes, reserved in self._log.take_rows():
                self._reserved[pool] = reserved
                # An allocation of no bytes only ends the block's earlier buffer.
                self._writer.allocated(block, nbytes, sum(self._reserved.values()), time)
            self._writer.flush()


@contextlib.contextmanager
def record(engine: Engine, path: str | os.PathLike[str]) -> Iterator[None]:
    engine.state.require_open()
    with contextlib.closing(Recording(path)) as recording:
        recording.attach(engine.state)
        yield
