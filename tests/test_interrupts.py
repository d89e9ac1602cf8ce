"""Ctrl-C, in a wait or anywhere in a loop, leaves the pool usable and its books right."""

import contextlib
import gc
import itertools
import os
import random
import signal
import threading
from functools import partial

import numpy as np
import pyopencl as cl
import pytest

import clmem

from .isolated import isolated
from .support import SOURCE, KiB, MiB, open_gate
from .survival import assert_all_returns, collector_off, intrusion

DATA = np.arange(64 * KiB, dtype=np.int32)


@isolated
def test_ctrl_c_ends_every_kind_of_wait():
    pool = clmem.Pool(limit=MiB, host_limit=MiB, timeout=None, check=False)
    copy = pool.build(SOURCE).copy

    def interrupt_waits(gate):
        buffer, pinned = pool.upload(DATA), pool.host.copy(DATA)
        pool.run(copy, 1, buffer, clmem.Out(np.empty(1, np.int32)))
        pool.zeros(DATA.size, np.int32).write_async(pool.host.copy(DATA), wait_for=[gate])
        for wait in (
            buffer.read,
            partial(buffer.read, pinned),
            partial(buffer.write, pinned),
            partial(pool.run, copy, 1, buffer, clmem.Out(np.empty(1, np.int32))),
            pool.finish,
            pool.close,
            # For the device to make room, and then for other threads to.
            partial(pool.empty, MiB - DATA.nbytes, np.uint8),
            partial(pool.host.empty, MiB - DATA.nbytes, np.uint8),
            partial(pool.empty, MiB, np.uint8),
            partial(pool.host.empty, MiB, np.uint8),
        ):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.08, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
        open_gate(gate)
        np.testing.assert_array_equal(buffer.read(), DATA)

    with collector_off():
        interrupt_waits(cl.UserEvent(pool.context))
    gc.collect()
    assert_all_returns(pool)


def one_round(pool, add, queue):
    with pool.upload(DATA) as buffer:
        pool.run(add, DATA.size, buffer, 1)
        pool.run(add, DATA.size, buffer, 1, queue=queue)
        buffer.resize(DATA.size + KiB)
        result = pool.host.empty(DATA.size, np.int32)
        buffer[: DATA.size].read_async(result)
    pool(KiB)
    pool.finish()
    assert (result == DATA + 2).all()


def assert_is_sound(pool, add, queue):
    one_round(pool, add, queue)
    buffers = [pool.upload(DATA + number) for number in range(3)]
    arrays = [pool.host.copy(DATA + number) for number in range(3)]
    for number, (buffer, array) in enumerate(zip(buffers, arrays, strict=True)):
        assert (buffer.read() == DATA + number).all()
        assert (array == DATA + number).all()
    del buffers, arrays, buffer, array
    gc.collect()
    assert_all_returns(pool)


def press_ctrl_c():
    raise KeyboardInterrupt


def test_ctrl_c_at_any_step_leaves_the_pool_sound(make_pool, make_queue):
    pool, queue = make_pool(limit=MiB, host_limit=4 * MiB), make_queue()
    add = pool.build(SOURCE).add
    with collector_off():
        for step in itertools.count(0, 5):
            one_round(pool, add, queue)
            with contextlib.suppress(KeyboardInterrupt), intrusion(step, press_ctrl_c) as reached:
                one_round(pool, add, queue)
                pool.trim()
                pool.host.trim()
            if not reached:
                break
            try:
                assert_is_sound(pool, add, queue)
            except Exception as error:
                raise AssertionError(f"After Ctrl-C at {reached[0]}") from error
    assert step > 100


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="The system has no interval timer.")
@isolated
def test_real_signals_in_a_loop_leave_the_pool_sound():
    pool = clmem.Pool(limit=MiB, host_limit=4 * MiB)
    add, queue = pool.build(SOURCE).add, cl.CommandQueue(pool.context)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    one_round(pool, add, queue)
    with collector_off():
        for turn in range(200):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                # Python drops an interrupt that lands in a finalizer, which must not be clmem's.
                for _ in range(1000):
                    one_round(pool, add, queue)
            if turn % 10 == 9:
                assert_is_sound(pool, add, queue)
