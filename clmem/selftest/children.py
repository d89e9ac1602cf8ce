"""Runs a check in a child process, so that a crash or a hang is one more result."""

from __future__ import annotations

import contextlib
import faulthandler
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# What a child prints when its check has returned, before the time.
_RETURNED = "clmem: returned at "


@dataclass(frozen=True)
class Outcome:
    # None if the check returned, and its process then ended well.
    problem: str | None
    # What it printed to each stream.
    output: str
    errors: str
    # From the check's return to the end of its process.
    exit_seconds: float


def run_child(arguments: Sequence[str], timeout: float) -> Outcome:
    """Start Python with arguments that lead to `run_as_child`."""
    # Not pipes, which a process that is stuck in a driver would keep open even when killed.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        command = [sys.executable, "-u", *arguments]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            child.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
        ended_at, texts = time.time(), []
        for file in (out, err):
            file.seek(0)
            # As ASCII, which can be printed wherever the report goes.
            texts.append(file.read().decode("ascii", "backslashreplace").replace("\r\n", "\n"))
    output, _, after = texts[0].partition(_RETURNED)
    seconds = ended_at - float(after.split()[0]) if after else 0
    return Outcome(_problem(status, bool(after), texts[1], timeout), output, texts[1], seconds)


def _problem(status: int | None, has_returned: bool, errors: str, timeout: float) -> str | None:
    when = " at exit" * has_returned
    if status is None:
        return f"HUNG{when}: stopped after {timeout:g} s"
    if has_returned and not status:
        return None
    if status == 1 and (raised := re.findall(r"(?m)^[\w.]*?(\w*Error: .*)", errors)):
        return f"FAILED: {raised[-1]}"
    if status < 0:
        return f"CRASHED{when}: {signal.strsignal(-status)} (signal {-status})"
    # Windows' statuses for a crash are known by their hexadecimal form.
    return f"CRASHED{when}: status {status:{'#x' if status > 255 else 'd'}}"


def run_as_child(check: Callable[[], object], timeout: float) -> None:
    """What the check returns stays alive until the interpreter shuts down."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(timeout * 0.8)
    thread_errors: list[threading.ExceptHookArgs] = []
    threading.excepthook = thread_errors.append
    # On `sys`, because a daemon thread's frames would keep a module's globals from being freed.
    sys.survivors = check()  # type: ignore[attr-defined]
    threading.excepthook = threading.__excepthook__
    if thread_errors and thread_errors[0].exc_value:
        raise thread_errors[0].exc_value
    faulthandler.cancel_dump_traceback_later()
    print(f"{_RETURNED}{time.time()}", flush=True)
