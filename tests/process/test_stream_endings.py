"""A failed command or Ctrl-C with rounds or fetches in flight ends cleanly."""

import contextlib
import itertools
import signal
import threading
from concurrent import futures

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.background.callbacks import call_in_background

from ..contract.test_map import LARGE, SMALL, adding, chunks, sizes, values_of
from ..isolated import isolated
from ..support import MiB, eventually, open_gate, run_program
from ..survival import assert_all_returns, collector_off, intrusion


def assert_works(pool, count):
    assert values_of(pool.map(adding(pool), chunks(6, count))) == [1, 2, 3, 4, 5, 6]
    assert_all_returns(pool)


def press_ctrl_c_soon():
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()


@sizes
@isolated
def test_a_failed_command_raises_in_its_turn(count):
    pool = clmem.Pool(check=False)
    gate = cl.UserEvent(pool.context)
    results = pool.map(adding(pool, [None, None, gate]), chunks(9, count), depth=4)
    assert values_of([next(results)]) == [1]
    gate.set_status(-5)
    assert values_of([next(results)]) == [2]
    with pytest.raises(clmem.DeviceError, match="failed"):
        next(results)
    assert list(results) == []
    with pytest.raises(clmem.DeviceError):
        pool.finish()
    assert_works(pool, count)


@isolated
def test_a_failed_command_completes_its_future_with_no_further_call():
    pool = clmem.Pool(check=False)
    gate, buffer = cl.UserEvent(pool.context), pool.zeros(SMALL, np.int32)
    buffer.fill(1, wait_for=[gate])
    future = buffer.fetch()
    gate.set_status(-5)
    assert futures.wait([future], 20).done
    buffer.release()

    def use(future):
        _held = pool.empty(SMALL, np.int32)
        try:
            future.result()
        finally:
            del future

    with collector_off():
        with pytest.raises(clmem.DeviceError, match="failed"):
            use(future)
        del future
        assert eventually(lambda: pool.stats().live_bytes == 0)


@sizes
@isolated
def test_ctrl_c_in_a_wait_ends_the_stream_at_once(count):
    pool = clmem.Pool(check=False)
    gate = cl.UserEvent(pool.context)
    step = adding(pool, [None, None, gate])
    results = pool.map(step, chunks(9, count), depth=4)
    assert values_of(itertools.islice(results, 2)) == [1, 2]
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c_soon()
        next(results)
    assert (pool.stats().live_bytes, list(results)) == (0, [])
    open_gate(gate)
    assert_works(pool, count)


@isolated
def test_ctrl_c_interrupts_the_wait_for_a_future_and_leaves_it_to_complete():
    pool = clmem.Pool()
    gate = cl.UserEvent(pool.context)
    future = pool.zeros(SMALL, np.int32).fetch(wait_for=[gate])
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c_soon()
        future.result()
    open_gate(gate)
    assert not future.result(20).any()


def test_ctrl_c_in_a_step_does_not_wait_its_turn(make_pool, make_gate):
    pool = make_pool(check=False)
    add_one = adding(pool, [make_gate()])

    def step(x):
        if add_one.calls == 2:
            raise KeyboardInterrupt
        return add_one(x)

    with pytest.raises(KeyboardInterrupt):
        next(pool.map(step, chunks(9, LARGE), depth=4))
    assert pool.stats().live_bytes == 0


def test_ctrl_c_at_any_step_of_a_stream_or_a_fetch_leaves_the_pool_sound(make_pool):
    pool = make_pool(limit=MiB)

    def interrupt():
        raise KeyboardInterrupt

    with collector_off():
        for step in itertools.count():
            add_one = adding(pool)
            with contextlib.suppress(KeyboardInterrupt), intrusion(step, interrupt) as reached:
                list(pool.map(add_one, chunks(2, LARGE)))
                pool.zeros(SMALL, np.int32).fetch().result()
            assert values_of(pool.map(add_one, chunks(3, LARGE))) == [1, 2, 3], reached
            if not reached:
                break
    assert step > 20


def test_ctrl_c_while_a_callback_is_handed_over_does_not_stop_later_ones():
    def interrupt():
        raise KeyboardInterrupt

    for step in itertools.count():
        with contextlib.suppress(KeyboardInterrupt), intrusion(step, interrupt) as reached:
            call_in_background(int)
        has_run = threading.Event()
        call_in_background(has_run.set)
        assert has_run.wait(20), reached
        assert eventually(lambda: all(t.name != "clmem-callbacks" for t in threading.enumerate()))
        if not reached:
            break
    assert step > 2


def test_the_exit_waits_for_a_callback_that_is_due():
    result = run_program("""
        import time, clmem, pyopencl as cl
        with clmem.Pool() as pool:
            gate = cl.UserEvent(pool.context)
            future = pool.upload([7]).fetch(wait_for=[gate])
            future.add_done_callback(lambda done: (time.sleep(0.5), print(done.result())))
            gate.set_status(0)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[7]\n", "")
