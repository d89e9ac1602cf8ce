"""Follows one pool, or several, and has what they do written to a file as they go."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator

from ..background import worker
from ..engine import Engine, PoolState, is_forked, pool_states
from .command_log import take_rows
from .traces.writer import TraceWriter


class Recording(ABC):
    """A subclass opens its file before it calls this constructor."""

    def __init__(self) -> None:
        # A row is the time, the pool's key, the block's key, its bytes (0 for a release), and the
        # pool's reserved and live bytes. If only those have changed, it releases no known block.
        self._log: list[tuple[float, int, int, int, int, int]] = []
        # By their keys in the log.
        self._states: dict[int, PoolState] = {}
        # Keeps the file in order when the worker and the user both write.
        self._lock = threading.RLock()
        self._is_closed = False

    def start(self) -> None:
        atexit.register(self.write_news)
        worker.add_writer(self.write_news)

    def attach(self, engine: Engine) -> None:
        with self._lock:
            present = set(pool_states())
            if gone := [key for key, state in self._states.items() if state not in present]:
                self._write()
            for key in gone:
                self._states.pop(key, None)
            self._states[engine.state.key_in_logs()] = engine.state
        engine.state.attach_log(self._log)

    def write_news(self) -> bool:
        """Return whether more may come with nothing to announce it."""
        if is_forked():
            return False
        with self._lock:
            self._write()
            return self._is_waiting()

    def close(self, waits: bool = True) -> None:
        """Finish the file, and raise if any of it could not be written.

        If Ctrl-C cuts this short, another call does the rest.
        """
        atexit.unregister(self.write_news)
        if is_forked() or self._is_closed:
            return
        try:
            self._stop(waits)
        finally:
            worker.remove_writer(self.write_news)
            # At exit the worker may have been stopped for good while it was writing.
            if self._lock.acquire(blocking=not sys.is_finalizing()):
                try:
                    self._finish()
                finally:
                    self._lock.release()
        self._is_closed = True

    def _stop(self, waits: bool) -> None:
        for state in list(self._states.values()):
            state.detach_log(self._log)

    def _is_waiting(self) -> bool:
        return False

    @abstractmethod
    def _write(self) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...

    @contextlib.contextmanager
    def following(self, engine: Engine) -> Iterator[None]:
        try:
            self.start()
            self.attach(engine)
            yield
            self.close()
        finally:
            self.close(waits=False)


class TraceRecording(Recording):
    """An allocation trace. Its reserved bytes are those of all its pools together."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._writer = TraceWriter(path)
        self._reserved: dict[int, int] = {}
        super().__init__()

    def _write(self) -> None:
        for time, pool, block, nbytes, reserved, _ in take_rows(self._log):
            self._reserved[pool] = reserved
            if not reserved:
                del self._reserved[pool]
            self._writer.add(block, nbytes, sum(self._reserved.values()), time)
        self._writer.flush()

    def _finish(self) -> None:
        self._write()
        self._writer.close()


@contextlib.contextmanager
def record(engine: Engine, path: str | os.PathLike[str]) -> Iterator[None]:
    engine.state.require_open()
    with TraceRecording(path).following(engine):
        yield
