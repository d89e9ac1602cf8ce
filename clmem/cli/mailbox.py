"""The one file in which workers leave their reports. The system removes it if the run is killed.

Each report is a line of JSON with room to spare, which the worker's next one overwrites if it fits.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _open(path: str, appends: bool) -> int:
        """Only Windows' own call appends in one step, and shares a file that is to be deleted."""
        append_data, share_all = 4, 7
        access = append_data if appends else _winapi.GENERIC_WRITE
        handle = _winapi.CreateFile(path, access, share_all, 0, _winapi.OPEN_EXISTING, 0, 0)
        return msvcrt.open_osfhandle(handle, 0)

else:

    def _open(path: str, appends: bool) -> int:
        return os.open(path, os.O_WRONLY | os.O_APPEND * appends)


@contextlib.contextmanager
def mailbox() -> Iterator[str]:
    """Give its address."""
    owner, (descriptor, path) = os.getpid(), tempfile.mkstemp(prefix="clmem-run-")
    if sys.platform == "win32":
        os.close(descriptor)
        descriptor = os.open(path, os.O_RDONLY | os.O_TEMPORARY)
    name = path
    if sys.platform == "linux" and os.path.exists(by_number := f"/proc/{owner}/fd/{descriptor}"):
        os.remove(path)
        path = by_number
    try:
        yield f"{os.stat(path).st_ino}:{path}"
    finally:
        if os.getpid() == owner and path == name:
            with contextlib.suppress(OSError):
                os.remove(name)


def _path_of(address: str) -> str:
    """A worker may outlive the run, and another process may then have the run's number."""
    number, _, path = address.partition(":")
    if os.stat(path).st_ino != int(number):
        raise FileNotFoundError(path)
    return path


def reports_in(address: str) -> list[Any]:
    """Return each worker's last."""
    reports = {}
    flags = getattr(os, "O_TEMPORARY", 0)
    with contextlib.suppress(OSError), open(os.open(_path_of(address), flags), "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):  # A worker that lives on may be writing it.
                sender, report = json.loads(line)
                reports[sender] = report
    return [reports[sender] for sender in sorted(reports)]


class Sender:
    """The caller locks."""

    def __init__(self, address: str) -> None:
        self._address, self._name = address, f"{os.getpid()}-{os.urandom(8).hex()}"
        self._start = self._room = 0

    def send(self, report: object) -> None:
        line = json.dumps([self._name, report]).encode()
        appends = len(line) > self._room
        room = 2 * len(line) if appends else self._room
        with contextlib.suppress(OSError):
            with open(_open(_path_of(self._address), appends), "wb", buffering=0) as file:
                file.seek(self._start)
                file.write(line.ljust(room) + b"\n")
                self._start, self._room = file.tell() - room - 1, room
