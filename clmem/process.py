"""What happens to pools when the process exits or forks."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyopencl as cl

from . import housekeeper
from .driver import QUEUED, status_of
from .errors import DeviceError
from .timeline import Command
from .waiting import poll

if TYPE_CHECKING:
    from .core import Core

# Exit waits this long for commands that are running, and for those that are held back.
_RUNNING_SECONDS = 3.0
_HELD_BACK_SECONDS = 0.2

_has_used_opencl = False
_is_forked = False
_is_exiting = False
# One entry for each thread that is inside a slow driver call, outside any pool's lock.
_slow_calls: list[None] = []
# Objects of closed pools that would make a driver call when dropped.
strays: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
# Each is called with every new pool's core.
observers: list[Callable[[Core], None]] = []


def admit() -> None:
    """Raise if this thread may not call the driver."""
    if _is_forked:
        raise DeviceError(
            "OpenCL cannot be used in a forked child of a process that has used it. "
            "Start workers with multiprocessing's 'spawn' method, and give each its own pool."
        )
    if _is_exiting and threading.current_thread() is not threading.main_thread():
        # A thread that is inside pyopencl when the interpreter ends aborts the process. Only
        # daemon threads are left by now, and this ends one without a word.
        raise SystemExit


def is_forked() -> bool:
    return _is_forked


@contextlib.contextmanager
def slow_driver_call() -> Iterator[None]:
    """Mark a call that lets go of the GIL, so that exit can wait for it."""
    global _has_used_opencl
    _slow_calls.append(None)
    try:
        admit()
        _has_used_opencl = True
        yield
    finally:
        _slow_calls.pop()


def welcome(core: Core, face: object) -> None:
    """Take note of a new pool."""
    housekeeper.adopt(core, face)
    if _is_exiting:  # It was made by an exit handler that runs after clmem's.
        _abandon([core])
    for observer in observers:
        observer(core)


def _abandon(cores: list[Core]) -> None:
    """Leave everything to the operating system: a destructor could block, or call the driver."""
    for core in cores:
        core.gatekeeper = admit
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((cores, list(strays.values()))))


class _QueueRelease:
    """Lets go of queues as the interpreter ends, once no exit handler can need them any more."""

    def __init__(self, cores: list[Core]) -> None:
        self._timelines = [line for core in cores for line in core.tracker.timelines.values()]

    def __del__(self) -> None:
        for timeline in self._timelines:
            timeline.__dict__.pop("queue", None)


def _after_fork() -> None:
    global _is_forked
    _is_forked = _has_used_opencl
    _abandon(list(housekeeper.cores))
    housekeeper.reset_after_fork()


def _at_exit() -> None:
    global _is_exiting
    if _is_forked:
        return
    housekeeper.stop(_RUNNING_SECONDS)
    _is_exiting = True
    if not _has_used_opencl:
        return
    cores = list(housekeeper.cores)
    _abandon(cores)
    # The namespace of `sys` is always cleared, unlike this module's, which the cores now hold.
    vars(sys)["_clmem_queue_release"] = _QueueRelease(
        [core for core in cores if core.traits.exit_waits_for_queues]
    )
    try:
        with contextlib.suppress(cl.Error, KeyboardInterrupt):
            _quiesce(cores)
    finally:
        if _callbacks_outstanding() or _slow_calls:
            _park_late_threads()


def _quiesce(cores: list[Core]) -> None:
    if threading.active_count() > 1:
        # Lets daemon threads that were already admitted take the lock, and leave it.
        time.sleep(0.05)
    commands: list[Command] = []
    for core in cores:
        if core.lock.acquire(timeout=_RUNNING_SECONDS):
            try:
                for recorder in core.recorders:
                    recorder.flush()
                if not core.traits.is_simulator:
                    core.tracker.flush()
                    for timeline in core.tracker.timelines.values():
                        commands += timeline.commands
            finally:
                core.lock.release()
    events = [command.event for command in reversed(commands) if command.event is not None]
    held_status = max((core.traits.held_status for core in cores), default=QUEUED)
    moved_at = time.monotonic()

    def is_quiet() -> bool:
        nonlocal moved_at
        while events and status_of(events[-1]) <= 0:
            events.pop()
            moved_at = time.monotonic()
        if _slow_calls or any(0 < status_of(event) < held_status for event in events):
            moved_at = time.monotonic()
        elif not events and not _callbacks_outstanding():
            return True
        return time.monotonic() - moved_at > _HELD_BACK_SECONDS

    poll(is_quiet, _RUNNING_SECONDS)
    # A compiler that is still at work when its library unloads may crash, so it gets longer.
    poll(lambda: not _slow_calls, _RUNNING_SECONDS)


def _callbacks_outstanding() -> bool:
    with contextlib.suppress(queue.Empty):
        while True:
            message = housekeeper.messages.get_nowait()
            if isinstance(message, Command):
                housekeeper.armed.discard(message)
    return bool(housekeeper.armed)


def _park_late_threads() -> None:
    """Keep a callback, or a driver call that returns during shutdown, from aborting the process.

    OpenCL can cancel neither. When such a thread asks a dying interpreter for the GIL, CPython
    ends it, which C++ answers with std::terminate. Have that put the thread to sleep instead, as
    newer Pythons do by themselves.
    """
    with contextlib.suppress(OSError, AttributeError):
        set_terminate = ctypes.CDLL("libstdc++.so.6")._ZSt13set_terminatePFvvE
        set_terminate(ctypes.CDLL(None).pause)


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
