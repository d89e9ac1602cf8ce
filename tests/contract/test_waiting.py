"""Requests that wait for memory are served in order, and their queue causes no deadlock."""

import threading
import time

import numpy as np
import pytest

import clmem
from clmem.pool import engine_of
from clmem.pressure.waiters import QUIET_SECONDS

from ..memories import LIMIT, QUARTER
from ..support import MiB, eventually
from ..survival import collector_off, start


def count_waiters(memory):
    state = engine_of(memory.pool).state
    return len(state.waiters) + len(state.heap.waiters)


def wait_in_queue(memory, nbytes):
    """Start a request, and return its future once it is waiting."""
    before = count_waiters(memory)
    request = start(memory.take, nbytes)
    assert eventually(lambda: count_waiters(memory) > before)
    return request


@pytest.fixture
def stopped_clock(set_clock):
    return set_clock(0)


def test_later_requests_are_served_after_the_oldest_and_in_order(make_memory, stopped_clock):
    memory = make_memory(timeout=None)
    held = [memory.take(2 * QUARTER)]
    requests = [wait_in_queue(memory, size) for size in (LIMIT, QUARTER, LIMIT, QUARTER)]
    while requests:
        time.sleep(0.02)
        assert not any(request.done() for request in requests)
        held.clear()
        held.append(requests.pop(0).result(60))
        if len(requests) == 3:
            assert held[0].size == LIMIT
    assert count_waiters(memory) == 0


def test_a_request_that_fits_passes_once_nothing_is_being_released(make_memory):
    memory = make_memory(timeout=None)
    held = memory.take(QUARTER)
    large = wait_in_queue(memory, LIMIT)
    # This thread releases its memory only after many more requests, which must not each wait.
    for _ in range(3000):
        memory.take(QUARTER // 8)
    assert not large.done()
    del held
    assert large.result(60).size == LIMIT


def test_a_request_that_fits_passes_at_its_timeout(make_memory, stopped_clock, make_gate):
    memory = make_memory(timeout=QUIET_SECONDS / 2)
    busy = memory.take(2 * QUARTER)
    memory.keep_busy(busy, make_gate())
    del busy
    large = wait_in_queue(memory, LIMIT)
    small = wait_in_queue(memory, QUARTER)
    stopped_clock.skipped = QUIET_SECONDS * 0.75
    assert small.result(60).size == QUARTER
    assert not large.done()


def test_a_hook_s_own_request_does_not_queue(make_memory, stopped_clock):
    memory = make_memory(timeout=None)
    held = [memory.take(QUARTER)]
    memory.on_pressure(lambda _: (memory.take(QUARTER), held.clear()))
    assert start(memory.take, LIMIT).result(60).size == LIMIT


def test_a_waiter_that_gives_up_leaves_the_queue(make_memory):
    memory = make_memory(timeout=0.02)
    _held = memory.take(QUARTER)
    with pytest.raises(clmem.OutOfMemoryError):
        memory.take(LIMIT)
    assert count_waiters(memory) == 0


def test_a_large_request_is_not_starved_by_small_ones(make_memory):
    memory, is_served = make_memory(timeout=None), threading.Event()

    def small():
        while not is_served.is_set():
            _held = memory.take(LIMIT // 8)
            time.sleep(0.005)
            del _held

    threads = [start(small) for _ in range(8)]
    assert eventually(lambda: memory.stats().allocations > 20)
    try:
        assert start(memory.take, LIMIT).result(30).size == LIMIT
    finally:
        is_served.set()
    for thread in threads:
        thread.result(30)


def test_threads_that_hold_some_and_ask_for_more_finish_behind_a_large_request(make_memory):
    memory, everyone = make_memory(timeout=None), threading.Barrier(5)

    def small():
        _held = memory.take(LIMIT // 8)
        everyone.wait()
        everyone.wait()
        return [memory.take(LIMIT // 8).size for _ in range(20)]

    threads = [start(small) for _ in range(4)]
    everyone.wait()
    large = wait_in_queue(memory, LIMIT)
    everyone.wait()
    assert large.result(30).size == LIMIT
    assert all(thread.result(30) == [LIMIT // 8] * 20 for thread in threads)


def test_a_read_leaves_pinned_memory_to_a_request_that_waits_for_it(staged, make_pool):
    pool = make_pool(host_limit=MiB, timeout=None)
    held, buffer = [pool.host.empty(QUARTER, np.uint8)], pool.zeros(QUARTER, np.uint8)
    with collector_off():
        large = start(pool.host.empty, MiB, np.uint8)
        assert eventually(lambda: engine_of(pool).state.heap.waiters)
        result = buffer.read()
        held.clear()
        assert large.result(60).size == MiB
    assert not result.any()
