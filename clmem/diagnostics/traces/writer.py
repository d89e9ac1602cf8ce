"""Streams a pool's allocations to a CSV file. docs/traces.md fixes the format."""

from __future__ import annotations

import os
from collections.abc import Hashable
from time import perf_counter

from ..output import OutputFile

HEADER = "op,id,bytes,time,reserved\n"
_ROWS_PER_WRITE = 512


class TraceWriter:
    """Writes one trace. The caller locks, so only the constructor and `close` ever raise."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = OutputFile(path, "trace.csv", HEADER)
        self._ids: dict[Hashable, int] = {}
        self._next_id = 0
        self._rows: list[str] = []
        self._started = perf_counter()

    def add(self, key: Hashable, nbytes: int, reserved: int, at: float) -> None:
        """End the buffer that `key` has, if any, and give it a new one unless `nbytes` is 0.

        `at` is the time by `perf_counter`.
        """
        if key in self._ids:
            self._add_row(f"f,{self._ids.pop(key)},", reserved, at)
        if nbytes:
            number = self._next_id
            self._next_id += 1
            self._add_row(f"a,{number},{nbytes}", reserved, at)
            self._ids[key] = number

    def _add_row(self, operation: str, reserved: int, at: float) -> None:
        self._rows.append(f"{operation},{at - self._started:.6f},{reserved}\n")
        if len(self._rows) >= _ROWS_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        """Hand the rows so far to the operating system."""
        # Taken before the write, so that an interrupt during it can't repeat them.
        rows, self._rows = self._rows, []
        self._file.write("".join(rows))

    def close(self) -> None:
        """Finish the file, and raise if any of it could not be written."""
        self.flush()
        self._ids.clear()
        self._file.close()
