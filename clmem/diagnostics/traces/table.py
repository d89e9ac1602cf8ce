"""Rows of cells from a CSV file, however a spreadsheet or an editor saved it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator

from ...text import encoding_of, without_marks
from .errors import TraceError

REQUIRED = ("op", "id", "bytes")
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
# Keeps a file that is not text from being read whole, as one line.
_LONGEST_LINE = 1 << 16
# The bytes that name the encoding: no more than the shortest header, and whole characters in any.
_SAMPLE = 12
_MARK_OR_NON_ASCII = re.compile(rb"^(\xff\xfe|\0*\xfe\xff)|[\x80-\xff]")


class Table:
    """Finds the header, then yields the rows that have something in them."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        # The file is never rewound, so it may be a pipe.
        if (start := file.peek(_SAMPLE)[:_SAMPLE]).startswith(b"PK\x03\x04"):
            problem = "this is a workbook or a ZIP archive. Save the trace as CSV."
            raise TraceError.at(name, 1, problem)
        # The cells that count are ASCII, so a title in some code page has no say.
        sample = _MARK_OR_NON_ASCII.sub(lambda match: match[1] or b"?", start)
        self._text = io.TextIOWrapper(file, encoding_of(sample), errors="replace")
        self._name = name
        self._lines_read = 0
        # Where the current row began: a quoted cell may span lines.
        self.line = 0
        # Whether the last line read had its line ending.
        self.terminated = True
        self._lines = self._read_lines()
        self.delimiter, self.header = self._find_header()

    def error(self, problem: str) -> TraceError:
        return TraceError.at(self._name, self.line, problem)

    def __iter__(self) -> Iterator[list[str]]:
        rows = csv.reader(self._lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        while True:
            self.line = self._lines_read + 1
            try:
                cells = [cell.strip() for cell in next(rows)]
            except StopIteration:
                return
            except csv.Error as error:
                if self.terminated or self.line < self._lines_read:
                    raise self.error(f"this is not valid CSV ({error}). Check quotes.") from None
                # The file ends inside a quoted cell, and nothing of the row can be trusted.
                yield []
                return
            if any(cells):
                yield cells

    def _read_lines(self) -> Iterator[str]:
        while line := self._text.readline(_LONGEST_LINE):
            self._lines_read += 1
            self.terminated = line.endswith("\n")
            if not self.terminated and line.endswith("\0") and self._only_zeros_follow():
                # After a power cut, a file can end in zeros where its data never arrived.
                yield line.rstrip("\0") or "\ufffd"
            elif not self.terminated and len(line) == _LONGEST_LINE:
                self.line = self._lines_read
                raise self.error("this line is far too long for a trace. Is the file CSV text?")
            else:
                yield line

    def _only_zeros_follow(self) -> bool:
        while chunk := self._text.read(_LONGEST_LINE):
            if chunk.strip("\0"):
                return False
        return True

    def _find_header(self) -> tuple[str, list[str]]:
        closest: tuple[int, int, str] | None = None
        for line in self._lines:
            self.line = self._lines_read
            for delimiter in _DELIMITERS:
                names = _names(line, delimiter)
                found = sum(name in names for name in REQUIRED)
                if found == len(REQUIRED):
                    return delimiter, names
                if any(names) and (closest is None or found > closest[0]):
                    closest = found, self.line, line.strip()
            if closest is not None and self.line > closest[1] + _MOST_TITLE_LINES:
                break
        if closest is None:
            self.line = 1
            raise self.error("the file is empty. A trace starts with the header 'op,id,bytes'.")
        _, self.line, text = closest
        raise self.error(f"expected a header with op, id and bytes, but found {text[:60]!r}.")


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([without_marks(line)], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip().lower() for cell in cells]
