"""The one background thread. It lets go of finished work, completes futures and writes recordings.

It runs while any pool is open or has commands in flight. New commands wake it, and it follows them
by callbacks or by polling. With no work left it sleeps for good.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial

from ..devices.traits import Traits
from ..engine import Read, hurry_worker, pool_states, sleep_as_worker
from . import futures
from .visits import needs_polling, visit

# It pauses after each wake, which bounds what its visits cost a busy loop. It polls at this pace.
_PAUSE_SECONDS = 0.02
# While it waits for callbacks it also looks this often, since a failed command may make none.
_POLL_SECONDS = 0.5
_JOIN_SECONDS = 0.2

# Guards `_thread`. Reentrant, because a finalizer may make a pool at any point.
_lock = threading.RLock()
_thread: threading.Thread | None = None
# Each writes the news of one recording, and returns whether it still waits for a command.
_writers: list[Callable[[], bool]] = []
# An error may recur at every visit, so each kind is shown once.
_shown_errors: set[type[BaseException]] = set()


def add_writer(write: Callable[[], bool]) -> None:
    _writers.append(write)


def remove_writer(write: Callable[[], bool]) -> None:
    if write in _writers:
        _writers.remove(write)
    join_if_idle()


def start() -> None:
    """Call once a new pool's state is listed, or a writer has something to wait for."""
    global _thread
    if sys.is_finalizing():
        return
    with _lock:
        if _thread is None:
            thread = threading.Thread(
                target=_run, args=[threading.get_native_id()], name="clmem-worker", daemon=True
            )
            # Some Pythons start no thread from an exit handler.
            with contextlib.suppress(RuntimeError):
                thread.start()
                _thread = thread


def is_running() -> bool:
    thread = _thread
    return thread is not None and thread.is_alive() and not sys.is_finalizing()


def join_if_idle() -> None:
    """See the thread out, if the last pool has gone."""
    thread = _thread
    if thread is not None and not (pool_states() or _writers or sys.is_finalizing()):
        hurry_worker()
        if thread is not threading.current_thread():
            thread.join(_JOIN_SECONDS)


def _run(starter: int) -> None:
    global _thread
    # A green thread would put its starter to sleep too.
    while threading.get_native_id() != starter:
        # Asked first, so that a visit follows the last command, whichever thread retires it.
        is_polling = any(map(needs_polling, pool_states()))
        has_work = _visit_all()
        has_work |= _try(partial(futures.complete_ended, waits=False))
        with _lock:
            if not (pool_states() or futures.outstanding or _writers):
                _thread = None
                return
        next_look = futures.seconds_to_next_look()
        if is_polling or next_look < math.inf:
            sleep_as_worker(0, min(next_look, _PAUSE_SECONDS))
        else:
            has_work = has_work or bool(futures.outstanding)
            sleep_as_worker(_POLL_SECONDS if has_work else None, _PAUSE_SECONDS)


def _visit_all() -> bool:
    has_work = [_try(partial(visit, state)) for state in pool_states()]
    return any(has_work + [_try(write) for write in list(_writers)])


def _try(task: Callable[[], object]) -> bool:
    """Return whether to come back to it. An error in one pool must not end the others' service."""
    try:
        return bool(task())
    except BaseException as error:
        if type(error) not in _shown_errors:
            _shown_errors.add(type(error))
            with contextlib.suppress(Exception):  # There may be no stderr.
                print("clmem's background thread carries on after this error:", file=sys.stderr)
                traceback.print_exc()
        return True


def future_of(read: Read, traits: Traits) -> futures.Fetch:
    """Return the future of a read that has been enqueued."""
    future = futures.Fetch(read, not traits.uses_callbacks)
    # On a simulator, or with no worker, no other thread could complete it.
    if read.is_over() or traits.is_simulator or not is_running():
        future.exception()
    else:
        read.watch()
    return future
