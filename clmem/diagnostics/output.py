"""The file that a recording streams to."""

from __future__ import annotations

import os

from ..errors import ArgumentError, TraceFileError


class OutputFile:
    """The caller locks. Only the constructor and `close` ever raise.

    `tail` is written after each piece, and overwritten by the next, so that the file is whole even
    if the process is killed.
    """

    def __init__(
        self, path: str | os.PathLike[str], example: str, head: str, tail: str = ""
    ) -> None:
        try:
            self._name = os.fsdecode(path)
            # A buffered file would be flushed once more by each forked child as it exits.
            self._file = open(self._name, "wb", buffering=0)  # noqa: SIM115
        except (TypeError, ValueError):
            raise ArgumentError(
                f"Cannot record to {path!r}. Give the path of a file, such as {example!r}."
            ) from None
        except OSError as error:
            raise TraceFileError.because(f"Cannot record to {self._name!r}", error) from None
        if tail and not self._file.seekable():
            self._file.close()
            raise ArgumentError(f"Cannot record to {self._name!r}. It must be a file, not a pipe.")
        self._pid, self._tail = os.getpid(), tail.encode()
        self._failure: OSError | None = None
        self.write(head)
        if self._failure is not None:
            self.close()

    def write(self, text: str) -> None:
        # After a failure, more text would hide a gap. After a fork, it is the parent's.
        if not text or self._failure is not None or self._file.closed or os.getpid() != self._pid:
            return
        data = text.encode() + self._tail
        try:
            while data:
                data = data[self._file.write(data) :]
            if self._tail:
                self._file.seek(-len(self._tail), os.SEEK_CUR)
        except OSError as error:
            self._failure = error.with_traceback(None)

    def close(self) -> None:
        """Raise if any of the file could not be written."""
        try:
            self._file.close()
        except OSError as error:
            self._failure = self._failure or error
        failure, self._failure = self._failure, None
        if failure is not None:
            raise TraceFileError.because(f"The trace {self._name!r} is incomplete", failure)
