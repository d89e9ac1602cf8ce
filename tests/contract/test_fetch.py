"""`fetch` gives a future that completes by itself, and whose callbacks hold nothing up."""

import asyncio
import threading
import weakref
from concurrent import futures

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..kinds import DATA, kind_named
from ..support import KiB, eventually, open_gate
from ..survival import assert_all_returns, must_not_wait_for


@pytest.fixture
def held(pool, make_gate):
    """A gate, and the future of a released buffer's read behind it."""
    gate = make_gate()
    with pool.upload(DATA) as buffer, must_not_wait_for(gate):
        return gate, buffer.fetch(wait_for=[gate])


@pytest.mark.oclgrind
@pytest.mark.parametrize("name", ["buffer", "view", "tile", "pitched", "image"])
def test_every_kind_of_memory_can_be_fetched(pool, name):
    future = kind_named(name, pool.device).filled(pool).fetch()
    assert isinstance(future, futures.Future)
    assert_array_equal(future.result(30), DATA, strict=True)


def test_an_empty_buffer_s_future_is_done_at_once(pool):
    assert pool.empty((0, 3), np.int8).fetch().result(0).shape == (0, 3)


def test_a_spilled_buffer_is_fetched_from_where_it_is(make_pool):
    pool = make_pool(limit=4 * KiB, spill=True)
    first, _second = (pool.upload(np.full(KiB, value, np.int32)) for value in (1, 2))
    future = first.fetch()
    first.fill(3)
    assert (future.result(30) == 1).all()


def test_the_buffer_may_be_released_and_its_block_written_at_once(pool, make_queue, make_gate):
    gate = make_gate()
    with pool.upload(DATA) as buffer:
        future = buffer.fetch(queue=make_queue(), wait_for=[gate])
    others = [pool.zeros(DATA.shape, DATA.dtype) for _ in range(4)]
    assert not futures.wait([future], 0.05).done
    open_gate(gate)
    assert_array_equal(future.result(), DATA)
    assert not any(other.read().any() for other in others)


def test_it_completes_with_no_further_call(held):
    gate, future = held
    assert future.running() and not future.cancel()
    with pytest.raises(futures.TimeoutError):
        future.result(0.02)
    open_gate(gate)
    assert eventually(future.done)
    assert_array_equal(future.result(0), DATA)


def test_it_does_not_wait_behind_held_fetches_on_an_out_of_order_queue(
    pool, make_queue, make_gate, set_clock
):
    set_clock(0.1)
    gate, buffer = make_gate(), pool.upload(DATA, queue=make_queue(out_of_order=True))
    pool.finish()
    held = [buffer.fetch(wait_for=[gate]) for _ in range(200)]
    if "NVIDIA" not in pool.device.platform.name:  # Its out-of-order queues keep the order.
        assert_array_equal(buffer.fetch().result(10), DATA)
    open_gate(gate)
    assert not futures.wait(held, 30).not_done


@pytest.mark.parametrize("call", ["finish", "close"])
def test_it_is_done_once_the_pool_has_waited(pool, held, call):
    gate, future = held
    open_gate(gate)
    getattr(pool, call)()
    assert_array_equal(future.result(0), DATA)


def test_it_completes_after_its_pool_was_dropped(make_queue, make_gate):
    gate = make_gate()
    future = clmem.Pool(make_queue()).upload(DATA).fetch(wait_for=[gate])
    open_gate(gate)
    assert_array_equal(future.result(30), DATA)


def test_it_can_be_awaited_while_the_loop_runs_on(held):
    gate, future = held

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.02)
        asyncio.get_running_loop().call_later(0.02, open_gate, gate)
        return await asyncio.gather(future, asyncio.wrap_future(future))

    assert_array_equal(asyncio.run(main()), [DATA, DATA])


def test_a_slow_callback_holds_up_neither_other_futures_nor_memory(pool, held, make_gate):
    (gate, future), has_started, may_end = held, threading.Event(), threading.Event()
    future.add_done_callback(lambda _: (has_started.set(), may_end.wait(60)))
    open_gate(gate)
    try:
        assert has_started.wait(30)
        gate, array = make_gate(), np.ones(KiB, np.int32)
        with pool.empty_like(array) as buffer:
            buffer.write_async(array, wait_for=[gate])
            later, array = buffer.fetch(), weakref.ref(array)
        open_gate(gate)
        assert later.result(30).all()
        assert eventually(lambda: array() is None)
    finally:
        may_end.set()


def test_callbacks_run_in_order_may_use_the_pool_and_may_raise(pool, held, caplog):
    (gate, future), seen = held, []
    future.add_done_callback(lambda done: seen.append(pool.upload(done.result()).fetch().result(9)))
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(lambda _: seen.append(None))
    open_gate(gate)
    assert eventually(lambda: len(seen) == 2)
    assert_array_equal(seen[0], DATA)
    assert "ZeroDivisionError" in caplog.text
    future.add_done_callback(seen.append)
    assert seen[2] is future
    assert eventually(lambda: all(t.name != "clmem-callbacks" for t in threading.enumerate()))


def test_many_futures_share_one_thread_and_dropped_ones_leave_nothing(pool, make_gate):
    gate, buffer, before = make_gate(), pool.upload(DATA), threading.active_count()
    fetched = [weakref.ref(buffer.fetch(wait_for=[gate])) for _ in range(200)]
    assert threading.active_count() <= before
    buffer.release()
    open_gate(gate)
    assert eventually(lambda: not any(future() for future in fetched))
    assert_all_returns(pool)


def test_misuse_raises_at_the_call(make_pool):
    buffer = make_pool(check=True).empty(4, np.int32)
    with pytest.raises(clmem.UninitializedError):
        buffer.fetch()
    buffer.fill(0)
    with pytest.raises(clmem.ArgumentError, match=r"fetch\(\): wait_for"):
        buffer.fetch(wait_for=[1])
    buffer.release()
    with pytest.raises(clmem.ReleasedError):
        buffer.fetch()
