"""The one background thread, which lets go of finished work while the user does something else.

It runs while any pool is open or has commands in flight. Nothing that a user calls depends on
it, and it depends on no callback: it also asks the events themselves, at every tick.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import queue
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from .driver import RUNNING, status_of
from .errors import Error
from .timeline import Command, Timeline

if TYPE_CHECKING:
    from .core import Core

# Callbacks are armed only at ticks, which bounds what their threads cost a busy loop.
_TICK_SECONDS = 0.05
_COMMANDS_SEARCHED = 256

# `put` is written in C and safe anywhere, so finalizers and the driver's callbacks call it
# directly. A message is None, a command whose callback has fired, the reference to a
# dropped face, or a function to call.
messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
# Held strongly, because dropping an unfinished transfer's event would block. Each value is a
# weak reference to the pool's face.
cores: dict[Core, weakref.ref[Any]] = {}
# Commands whose callback is outstanding. Only the thread changes this while it runs.
armed: set[Command] = set()

# Guards `_thread`. Reentrant, because a finalizer may close a pool at any point.
_lock = threading.RLock()
_thread: threading.Thread | None = None
_is_stopped = False


def wake() -> None:
    messages.put(None)


def is_this_thread() -> bool:
    return threading.current_thread() is _thread


def holds_any_lock() -> bool:
    """Return whether a finalizer or signal handler has interrupted this thread inside a pool."""
    return any(core.holds_lock() for core in list(cores))


def adopt(core: Core, face: object) -> None:
    """Look after `core`, and shut it when `face` is dropped."""
    global _thread
    with _lock:
        cores[core] = weakref.ref(face, messages.put)
        if _thread is None and not _is_stopped:
            thread = threading.Thread(target=_run, name="clmem-housekeeper", daemon=True)
            thread.start()
            _thread = thread


def dismiss(core: Core) -> None:
    """Forget a closed core if it is done, and see the thread out if that was the last."""
    if core.locked(_is_done, core):
        cores.pop(core, None)
        thread = _thread
        wake()
        if not cores and thread is not None and not is_this_thread():
            thread.join(4 * _TICK_SECONDS)


def stop(timeout: float) -> None:
    global _is_stopped
    _is_stopped = True
    wake()
    if (thread := _thread) is not None:
        thread.join(timeout)


def reset_after_fork() -> None:
    global _lock, _thread
    _lock, _thread = threading.RLock(), None
    cores.clear()
    armed.clear()


def _run() -> None:
    global _thread
    next_tick = None
    while True:
        with _lock:
            if _is_stopped or not cores:
                _thread = None
                return
        if next_tick is None and any(core.is_watched for core in list(cores)):
            next_tick = time.monotonic() + _TICK_SECONDS
        _receive(None if next_tick is None else max(0, next_tick - time.monotonic()))
        if next_tick is not None and time.monotonic() >= next_tick and not _is_stopped:
            next_tick = None
            _visit_all(is_tick=True)


def _receive(timeout: float | None) -> None:
    try:
        message = messages.get(timeout=timeout)
    except queue.Empty:
        return
    if isinstance(message, Command):
        armed.discard(message)
        if message.timeline.armed is message:
            message.timeline.armed = None
        _visit_all(is_tick=False)
    elif isinstance(message, weakref.ref):
        _visit_all(is_tick=False)
    elif message is not None:
        with contextlib.suppress(Error):
            message()


def _visit_all(*, is_tick: bool) -> None:
    for core, face in list(cores.items()):
        # A driver that refuses a call here will refuse the user's next one too, and say why.
        with contextlib.suppress(Error):
            if (face() is None or core.is_closed) and not core.is_shut:
                core.locked(core.shut)
            if core.is_watched:
                core.locked(_visit, core, is_tick)
            if core.is_shut and core.locked(_is_done, core):
                cores.pop(core, None)


def _is_done(core: Core) -> bool:
    return not core.tracker.is_busy and not core.cache.blocks


def _visit(core: Core, is_tick: bool) -> None:
    returns, tracker = core.returns, core.tracker
    for recorder in core.recorders:
        recorder.flush()
    if core.traits.is_simulator:
        # Oclgrind takes calls from one thread only, so there the user's own calls do this work.
        core.is_watched = bool(core.recorders)
        return
    core.catch_up()
    core.trimmer.catch_up()
    core.heap.catch_up()
    if not is_tick:
        return
    core.queues.forget_dropped()
    tracker.flush()
    core.flush_own_queue()
    for timeline in tracker.timelines.values():
        _arm(timeline, only_running=core.traits.arm_only_running)
    core.is_watched = bool(
        tracker.is_busy
        or len(tracker.timelines) > 1
        or core.recorders
        or core.heap.is_trimming
        or (not returns.is_holding and core.cache.blocks)
    )


def _arm(timeline: Timeline, *, only_running: bool) -> None:
    """Ask for a callback at the end of the first command that something is waiting on."""
    # PoCL 3 never calls back for a failed command.
    if timeline.armed is not None and not timeline.armed.failure:
        return
    for command in itertools.islice(timeline.commands, _COMMANDS_SEARCHED):
        blocks = (*command.reads, *command.writes)
        if command.keep is None and all(block.shelf is None for block in blocks):
            continue
        status = status_of(command.event)
        if status == RUNNING or (status > 0 and not only_running):
            # `put` ignores the status that it is passed as a second argument. With no Python
            # code to run, the callback's thread is done before this one can see its message.
            callback = functools.partial(messages.put, command)
            command.event.set_callback(cl.command_execution_status.COMPLETE, callback)
            timeline.armed = command
            armed.add(command)
            return
