"""Copies large host arrays with several threads: one alone is far slower than the bus.

`concurrent.futures` won't do here. Its locks are taken in Python code, where Ctrl-C can leave
them held, and a finalizer that closes the pool can find them taken.
"""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .sizes import round_up

Bytes = NDArray[np.uint8]

# Below this, waking threads costs more than they save.
PARALLEL_FROM = 4 << 20
_SMALLEST_PIECE = 2 << 20
_MOST_THREADS = 8


def _usable_processors() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def bytes_of(array: NDArray[Any]) -> Bytes:
    return np.asarray(array).reshape(-1).view(np.uint8)


class _Piece:
    """Copied by whichever thread claims it first."""

    def __init__(self, target: Bytes, source: Bytes) -> None:
        self._unclaimed = [(target, source)]
        self._busy = threading.Lock()

    def copy(self) -> None:
        """Return once the piece is copied, by this thread or by another."""
        with self._busy:
            if self._unclaimed:
                np.copyto(*self._unclaimed.pop())

    def help(self) -> None:
        """Copy the piece unless another thread is at it, which may be waiting for this one."""
        if self._busy.acquire(blocking=False):
            try:
                if self._unclaimed:
                    np.copyto(*self._unclaimed.pop())
            finally:
                self._busy.release()

    def cancel(self) -> None:
        with self._busy:
            self._unclaimed.clear()


class Copier:
    """Its threads start with the first large copy, and end when the pool closes."""

    def __init__(self) -> None:
        self._threads = min(_MOST_THREADS, _usable_processors())
        self._pieces: queue.SimpleQueue[_Piece | None] = queue.SimpleQueue()
        # The calling thread is one of them.
        self._unstarted = [
            threading.Thread(target=self._serve, name="clmem-copy", daemon=True)
            for _ in range(self._threads - 1)
        ]
        self._started: list[threading.Thread] = []

    def copy(self, target: Bytes, source: Bytes, *, in_pieces: bool) -> Iterator[slice]:
        """Copy bytes, and yield each part of `target` as soon as it is ready."""
        nbytes = len(source)
        count = min(self._threads, nbytes // _SMALLEST_PIECE) if nbytes >= PARALLEL_FROM else 1
        step = round_up(-(-nbytes // count), 4096)
        spans = [slice(start, start + step) for start in range(0, nbytes, step)]
        pieces = [_Piece(target[span], source[span]) for span in spans]
        try:
            self._start_threads(len(pieces) - 1)
            for piece in pieces[1:] if self._started else ():
                self._pieces.put(piece)
            for span, piece in zip(spans, pieces, strict=True):
                piece.copy()
                if in_pieces:
                    yield span
        finally:
            for piece in pieces:
                piece.cancel()
        if not in_pieces:
            yield slice(0, nbytes)

    def assign(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        """Copy between arrays of one shape and dtype, with any strides."""
        # NumPy copies records field by field, which is slow and skips their padding.
        prefers_bytes = source.nbytes >= PARALLEL_FROM or (source.dtype.names and source.size)
        if not (prefers_bytes and target.flags.c_contiguous and source.flags.c_contiguous):
            target[...] = source
        elif source.nbytes < PARALLEL_FROM:
            bytes_of(target)[:] = bytes_of(source)
        else:
            for _ in self.copy(bytes_of(target), bytes_of(source), in_pieces=False):
                pass

    def close(self, *, wait: bool) -> None:
        self._unstarted.clear()
        self._pieces.put(None)
        for thread in self._started if wait else ():
            thread.join()

    def _start_threads(self, count: int) -> None:
        try:
            while len(self._started) < count:
                thread = self._unstarted.pop()
                thread.start()
                self._started.append(thread)
        except (IndexError, RuntimeError):  # Whatever no thread takes, the caller copies.
            pass

    def _serve(self) -> None:
        while (piece := self._pieces.get()) is not None:
            piece.help()
        self._pieces.put(None)
