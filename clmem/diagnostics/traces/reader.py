"""Reads a trace row by row, remembering only the buffers that are live."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...errors import TraceFileError
from .cells import seconds, whole_number
from .table import REQUIRED, Table

_COLUMNS = (*REQUIRED, "time", "reserved")


class Operation(NamedTuple):
    """One row. `time` and `reserved` are None in a trace without those columns."""

    line: int
    allocates: bool
    id: int
    # Also for a free, whose row leaves it out.
    nbytes: int
    # The bytes of all live buffers, after this row.
    live: int
    time: float | None
    reserved: int | None


def read_trace(path: str | os.PathLike[str], warn: Callable[[str], object]) -> Iterator[Operation]:
    """Yield a trace's operations, or raise `TraceError`. `warn` hears of a cut-off last row."""
    name = os.fsdecode(path)
    try:
        with open(name, "rb") as file:
            table = Table(file, name)
            rows = _Rows(table)
            for cells in table:
                if table.terminated:
                    yield rows.parse(cells)
                    continue
                operation, doubt = rows.parse_unterminated(cells)
                if doubt:
                    warn(f"{name}, line {table.line}: {doubt}")
                if operation:
                    yield operation
    except OSError as error:
        raise TraceFileError.because(f"Cannot read {name!r}", error) from None


class _Rows:
    """Turns cells into operations, and checks that each can follow those before it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        for name in _COLUMNS:
            if table.header.count(name) > 1:
                raise table.error(f"the header has more than one {name!r} column.")
        self._index = {name: i for i, name in enumerate(table.header) if name in _COLUMNS}
        self._width = len(table.header)
        self._live: dict[int, Operation] = {}
        self._last = Operation(0, False, 0, 0, 0, None, None)

    def parse(self, cells: list[str]) -> Operation:
        try:
            self._last = operation = self._parse(cells)
        except ValueError as error:
            raise self._table.error(str(error)) from None
        if operation.allocates:
            self._live[operation.id] = operation
        else:
            del self._live[operation.id]
        return operation

    def parse_unterminated(self, cells: list[str]) -> tuple[Operation | None, str | None]:
        """Read a last row that a crash, or merely an editor, left with no line ending.

        Return the operation if there is one, and a warning if anything is in doubt.
        """
        cut = None, "the trace is cut off in this row. It was read up to the row before."
        if len(cells) <= max(self._index.values()):
            return cut
        column, value = self._table.header[: len(cells)][-1], cells[-1]
        if len(cells) > self._width or column not in _COLUMNS:
            return self.parse(cells), None
        frees = cells[self._index["op"]].lower() == "f"
        if column == "bytes" and frees:
            return self.parse(cells), None
        # Part of an id would name another buffer, and part of a time would run backwards.
        if column in ("id", "time") or not value or value[-1] in ".,\ufffd":
            return cut
        # Part of a size is less than the whole, so reading it overstates no peak.
        before = self._last
        operation = self.parse(cells)
        if column == "op" or (column == "reserved" and operation.reserved == before.reserved):
            return operation, None
        return operation, (
            f"the last row has no line ending, so the trace may be cut off inside {column}. "
            f"It was read as {value}. If that is right, end the line."
        )

    def _parse(self, cells: list[str]) -> Operation:
        index, delimiter, last = self._index, self._table.delimiter, self._last
        if len(cells) != self._width:
            if any(cells[self._width :]):
                raise ValueError(f"{len(cells)} cells, but the header has {self._width} columns.")
            cells = cells + [""] * (self._width - len(cells))

        op = cells[index["op"]].lower()
        if op not in ("a", "f"):
            found = cells[index["op"]][:40]
            raise ValueError(f"op is {found!r}, but must be 'a' (allocate) or 'f' (free).")
        number = whole_number(cells[index["id"]], "id", delimiter)
        time = reserved = None
        if "time" in index:
            time = seconds(cells[index["time"]])
            if last.time is not None and time < last.time:
                raise ValueError(
                    f"time goes back from {last.time} to {time}. Were the rows sorted? "
                    "They must be in the order of recording."
                )
        if "reserved" in index:
            reserved = whole_number(cells[index["reserved"]], "reserved", delimiter)

        earlier = self._live.get(number)
        if op == "a":
            if earlier:
                raise ValueError(
                    f"id {number} is allocated again, but live since line {earlier.line}."
                )
            nbytes = whole_number(cells[index["bytes"]], "bytes", delimiter)
            live = last.live + nbytes
        elif earlier:
            nbytes = earlier.nbytes
            live = last.live - nbytes
        else:
            raise ValueError(f"id {number} is freed, but was freed already or never allocated.")
        return Operation(self._table.line, op == "a", number, nbytes, live, time, reserved)
