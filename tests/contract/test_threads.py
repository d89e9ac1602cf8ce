"""Any call may come from any thread, on shared buffers and kernels."""

import contextlib
import itertools
import sys
import threading
import time
import warnings
from concurrent.futures import wait
from functools import partial

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..support import SOURCE, KiB, eventually, open_gate
from ..survival import assert_all_returns, intrusion, no_events_with_steps, start, together

COUNT = 16 * KiB
DATA = np.arange(COUNT, dtype=np.int32)


@pytest.fixture(autouse=True)
def _switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("ending", ["release", "drop"])
@pytest.mark.parametrize("out_of_order", [False, True])
def test_a_buffer_is_made_used_and_ended_on_three_threads(
    make_pool, make_queue, make_gate, out_of_order, ending
):
    # The limit leaves the next owner no block but the one that is still to be read.
    pool, gate = make_pool(limit=2 * DATA.nbytes), make_gate()
    other, result, held = make_queue(out_of_order), pool.zeros(COUNT, np.int32), []
    together(lambda: held.append(pool.upload(DATA)))
    together(lambda: result.copy_from(held[0], queue=other, wait_for=[gate]))
    together(held[0].release if ending == "release" else held.clear)
    assert pool.stats().pending_bytes == DATA.nbytes

    successor = pool.zeros(COUNT, np.int32)
    pool.queue.flush()
    time.sleep(0.02)
    open_gate(gate)
    np.testing.assert_array_equal(result.read(), DATA)
    assert not successor.read().any()


def test_a_host_array_is_made_used_and_dropped_on_three_threads(pool, make_gate):
    gate, buffer, held = make_gate(), pool.empty(COUNT, np.int32), []
    together(lambda: held.append(pool.host.copy(DATA)))
    together(lambda: buffer.write_async(held[0], wait_for=[gate]))
    together(held.clear)
    assert pool.host.stats().pending_bytes == DATA.nbytes

    successor = pool.host.zeros(COUNT, np.int32)
    open_gate(gate)
    np.testing.assert_array_equal(buffer.read(), DATA)
    buffer.release()
    del successor
    assert_all_returns(pool)


def test_a_lent_buffer_is_made_used_and_dropped_on_three_threads(make_pool, make_queue, make_gate):
    pool, gate, other, held = make_pool(limit=2 * DATA.nbytes), make_gate(), make_queue(), []
    pool.add_queue(other)
    result = pool(DATA.nbytes)
    together(lambda: held.append(pool(DATA.nbytes)))
    cl.enqueue_copy(pool.queue, held[0], DATA)
    together(
        lambda: cl.enqueue_copy(other, result, held[0], byte_count=DATA.nbytes, wait_for=[gate])
    )
    together(held.clear)

    successor = pool.zeros(COUNT, np.int32)
    pool.queue.flush()
    time.sleep(0.02)
    open_gate(gate)
    assert not successor.read().any()
    copied = np.empty_like(DATA)
    cl.enqueue_copy(other, copied, result)
    np.testing.assert_array_equal(copied, DATA)


@pytest.fixture(params=[1, 2], ids=["one_pool", "two_pools"])
def pools(request, make_pool):
    first = make_pool()
    return first, first if request.param == 1 else make_pool()


@pytest.fixture(params=["clmem", "pyopencl"])
def add(request, pools):
    if request.param == "clmem":
        return pools[0].build(SOURCE).add
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return cl.Program(pools[0].context, SOURCE).build().add


def test_threads_that_share_a_kernel_each_get_their_own_arguments(pools, add):
    def work(number):
        pool = pools[number % 2]
        buffer = pool.zeros(8, np.int32)
        for turn in range(200):
            pool.run(add, 8, buffer if turn % 2 else buffer[:], np.int32(100**number))
        return buffer.read().tolist()

    results = together(*(partial(work, number) for number in range(4)))
    assert results == [[200 * 100**number] * 8 for number in range(4)]


@pytest.mark.parametrize("as_view", [False, True])
def test_a_launch_keeps_its_arguments_if_another_thread_cuts_in_at_any_step(pools, add, as_view):
    mine, theirs = (pool.zeros(8, np.int32) for pool in pools)
    argument, launches = mine[:] if as_view else mine, []

    def cut_in():
        launches.append(start(pools[1].run, add, 8, theirs, np.int32(1000)))
        wait(launches[-1:], 0.002)

    pools[0].run(add, 8, argument, np.int32(0))
    for step in itertools.count():
        with intrusion(step, cut_in) as reached:
            pools[0].run(add, 8, argument, np.int32(1), wait_for=no_events_with_steps(pools[0]))
        if not reached:
            break
        launches[-1].result(30)
    assert step > 1
    assert (set(mine.read()), set(theirs.read())) == ({step + 1}, {1000 * step})


def test_no_update_of_a_buffer_shared_by_threads_and_queues_is_lost(pool, make_queue):
    add, buffer = pool.build(SOURCE).add, pool.zeros(KiB, np.int32)

    def work(queue):
        for turn in range(50):
            pool.run(add, KiB, buffer, 1, queue=queue)
            if turn % 10 == 0:
                assert len(set(buffer.read(queue=queue))) == 1

    together(*(partial(work, make_queue()) for _ in range(4)))
    assert set(buffer.read()) == {200}


def test_threads_never_hold_the_same_memory(make_pool, make_queue):
    pool = make_pool(limit=4 * DATA.nbytes, host_limit=32 * DATA.nbytes, timeout=None)

    def work(number, queue):
        for turn in range(40):
            value, count = 100 * number + turn, COUNT >> turn % 3
            pinned = pool.host.empty(count, np.int32)
            pinned.fill(value)
            with pool.empty(count, np.int32, queue=queue) as buffer:
                buffer.write_async(pinned)
                del pinned
                assert (buffer.read() == value).all()
            if turn % 8 == number:
                pool.trim()
                pool.host.trim()

    together(*(partial(work, number, make_queue()) for number in range(6)))
    assert pool.stats().peak_reserved_bytes <= 4 * DATA.nbytes
    assert pool.host.stats().peak_reserved_bytes <= 32 * DATA.nbytes
    assert_all_returns(pool)


def test_a_buffer_released_by_several_threads_at_once_returns_once(pool):
    buffers = [pool.empty(64, np.int32) for _ in range(200)]
    together(*[lambda: [buffer.release() for buffer in buffers]] * 3, pool.stats)
    successors = [pool.upload(np.full(64, number, np.int32)) for number in range(250)]
    assert [buffer.read()[0] for buffer in successors] == list(range(250))
    assert pool.stats().live_bytes == 250 * 256


def test_reads_that_race_resizes_see_the_leading_bytes(pool):
    buffer, is_done = pool.upload(DATA[:64]), threading.Event()

    def grow_and_shrink():
        try:
            for turn in range(200):
                buffer.resize(64 + turn % 2 * turn * 100)
        finally:
            is_done.set()

    def read():
        while not is_done.is_set():
            np.testing.assert_array_equal(buffer.read()[:64], DATA[:64])

    together(grow_and_shrink, read, read)
    assert pool.stats().requested_bytes == buffer.nbytes


def test_calls_that_race_close_complete_or_raise_closed_error(make_pool):
    add = make_pool().build(SOURCE).add

    def compute(pool):
        with pool.upload(DATA) as buffer:
            pool.run(add, COUNT, buffer, 1)
            np.testing.assert_array_equal(buffer.read(), DATA + 1)

    def pin(pool):
        np.testing.assert_array_equal(pool.host.copy(DATA), DATA)
        pool.host.trim()

    def repeat(step, pool):
        with contextlib.suppress(clmem.ClosedError):
            while True:
                step(pool)

    for turn in range(8):
        pool = make_pool()
        steps = (compute, compute, pin, lambda pool: pool(KiB), clmem.Pool.finish)
        futures = [start(repeat, step, pool) for step in steps]
        time.sleep(0.002 * turn)
        together(pool.close, pool.close)
        for future in futures:
            future.result(60)
        assert eventually(lambda pool=pool: pool.stats().reserved_bytes == 0)
        assert pool.host.stats().reserved_bytes == 0


def test_a_waiting_thread_holds_up_no_other(pool, make_queue, make_gate):
    gate, stuck = make_gate(), pool.zeros(COUNT, np.int32, queue=make_queue())
    stuck.fill(7, wait_for=[gate])
    reading, finishing = start(stuck.read), start(pool.finish)
    time.sleep(0.05)
    np.testing.assert_array_equal(pool.upload(DATA).read(), DATA)
    assert not reading.done()
    assert not finishing.done()
    open_gate(gate)
    assert set(reading.result(60)) == {7}
    finishing.result(60)


def test_threads_that_build_one_source_get_one_program(pool):
    assert len(set(together(*[partial(pool.build, SOURCE)] * 4))) == 1
