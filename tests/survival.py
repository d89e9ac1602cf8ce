"""Helpers for the tests of threads, pressure, failures and interruptions."""

import contextlib
import gc
import inspect
import os
import signal
import sys
import threading
from concurrent.futures import Future

import clmem

from .support import has_ended, open_gate

_PACKAGE = os.path.dirname(clmem.__file__) + os.sep


def start(function, *arguments):
    """Call `function` on a new thread, which cannot hold up the exit, and return a future."""
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def together(*functions):
    """Call the functions at the same moment, each on a new thread, and return their results."""
    barrier = threading.Barrier(len(functions))

    def work(function):
        barrier.wait()
        return function()

    futures = [start(work, function) for function in functions]
    return [future.result(30) for future in futures]


@contextlib.contextmanager
def collector_off():
    """Only explicit collections run in the block, and those pass over all older objects."""
    gc.disable()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.enable()


class Cycle:
    """Holds objects until the collector runs."""

    def __init__(self, *held):
        self.held, self.cycle = held, self


@contextlib.contextmanager
def intrusion(step, intrude):
    """Call `intrude` once, at the `step`-th call or return in clmem's Python on this thread.

    Those are the places where Python runs signal handlers and finalizers, and switches threads.
    The profiler does not see an engine call return, so the return that follows stands for it.
    Gives a list, which stays empty if the block had fewer steps.
    """
    reached = []

    def count(frame, event, _):
        nonlocal step
        is_ours = frame.f_code.co_filename.startswith(_PACKAGE)
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_ours and (event == "c_return" or (event in ("call", "return") and not is_generator)):
            step -= 1
            if step == -1:
                reached.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
                intrude()

    sys.setprofile(count)
    try:
        yield reached
    finally:
        sys.setprofile(None)


@contextlib.contextmanager
def collection(step, intrude):
    """Like `intrusion`, but from within this thread's `step`-th garbage collection.

    Before Python 3.12 one may start at any allocation, and so in the middle of an engine call.
    """
    reached, errors, ballast = [], [], []
    thread, thresholds = threading.get_ident(), gc.get_threshold()

    def count(phase, _):
        nonlocal step
        if phase == "stop":
            # Objects that count towards the threshold, so that the very next one passes it.
            ballast.extend(Cycle() for _ in range(4))
        elif threading.get_ident() == thread:
            step -= 1
            if step == -1:
                frame = sys._getframe(1)
                reached.append(f"a collection in {frame.f_code.co_filename}:{frame.f_lineno}")
                try:
                    intrude()
                except BaseException as error:
                    errors.append(error)

    gc.callbacks.append(count)
    try:
        gc.set_threshold(1, 1 << 30, 1 << 30)
        yield reached
    finally:
        gc.callbacks.remove(count)
        gc.set_threshold(*thresholds)
        if errors:
            raise errors[0]


@contextlib.contextmanager
def alarm(seconds, handle):
    """Have a real signal call `handle` if the block lasts `seconds`. Gives a list, as above."""
    reached, is_armed = [], True

    def handler(_, frame):
        if is_armed:
            reached.append(f"a signal in {frame.f_code.co_filename}:{frame.f_lineno}")
            handle()

    signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield reached
    finally:
        is_armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)


def assert_all_returns(pool):
    """With every handle and array gone, the books must come down to nothing."""
    pool.finish()
    for memory in (pool, pool.host):
        stats = memory.stats()
        assert (stats.requested_bytes, stats.live_bytes) == (0, 0), stats
        memory.trim()
    pool.finish()
    for memory in (pool, pool.host):
        stats = memory.stats()
        assert (stats.reserved_bytes, stats.pending_bytes, stats.idle_bytes) == (0, 0, 0), stats
        assert stats.driver_allocations == stats.driver_releases, stats


@contextlib.contextmanager
def must_not_wait_for(gate, seconds=10):
    """Fail if the block waits for `gate`. A timer opens it then, so that nothing hangs."""
    rescue = threading.Timer(seconds, open_gate, [gate])
    rescue.start()
    try:
        yield
    finally:
        rescue.cancel()
        rescue.join()
    assert not has_ended(gate), "The call waited for the gate."


def no_events_with_steps(pool):
    """An empty wait list. It runs clmem's Python between a launch's check and its enqueue."""
    pool.stats()
    pool.stats()
    yield from ()
