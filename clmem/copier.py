"""Copies large host arrays with several threads: one alone is far slower than the bus."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .sizes import round_up

# Below this, waking threads costs more than they save.
PARALLEL_FROM = 4 << 20
_SMALLEST_PIECE = 2 << 20
_MOST_THREADS = 8


def _usable_processors() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Copier:
    """Its threads start with the first large copy, and end when the pool closes."""

    def __init__(self) -> None:
        self._threads = min(_MOST_THREADS, _usable_processors())
        self._executor = ThreadPoolExecutor(max(1, self._threads - 1), "clmem-copy")

    def copy(
        self, target: NDArray[np.uint8], source: NDArray[np.uint8], *, in_pieces: bool
    ) -> Iterator[slice]:
        """Copy bytes, and yield each part of `target` as soon as it is ready."""
        nbytes = len(source)
        count = min(self._threads, nbytes // _SMALLEST_PIECE) if nbytes >= PARALLEL_FROM else 1
        step = round_up(-(-nbytes // count), 4096)
        pieces = [slice(start, start + step) for start in range(0, nbytes, step)]
        futures: list[Future[None] | None] = [None]
        futures += [self._submit(target[piece], source[piece]) for piece in pieces[1:]]
        for piece, future in zip(pieces, futures, strict=True):
            # A piece that no thread has started is quicker done here than waited for.
            if future is None or future.cancel():
                target[piece] = source[piece]
            else:
                future.result()
            if in_pieces:
                yield piece
        if not in_pieces:
            yield slice(0, nbytes)

    def _submit(self, target: NDArray[np.uint8], source: NDArray[np.uint8]) -> Future[None] | None:
        try:
            return self._executor.submit(np.copyto, target, source)
        except RuntimeError:  # The pool is closing, or the interpreter is.
            return None

    def assign(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        """Copy a contiguous array into one of the same shape and dtype, with any strides."""
        if source.nbytes < PARALLEL_FROM or not target.flags.c_contiguous:
            target[...] = source
            return
        to_bytes, from_bytes = (np.asarray(a).reshape(-1).view(np.uint8) for a in (target, source))
        for _ in self.copy(to_bytes, from_bytes, in_pieces=False):
            pass

    def close(self, *, wait: bool) -> None:
        self._executor.shutdown(wait=wait)
