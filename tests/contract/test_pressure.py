"""Limits hold, and a request that does not fit climbs one ladder, in device and pinned memory."""

import gc
import threading
import time

import numpy as np
import pytest

import clmem

from ..memories import LIMIT, QUARTER, Memory
from ..support import KiB, eventually, open_gate
from ..survival import Cycle, start


@pytest.fixture
def memory(make_memory):
    return make_memory()


@pytest.fixture
def steps():
    """Gains "collect" at each garbage collection."""
    steps = []
    gc.callbacks.append(lambda phase, _: phase == "start" and steps.append("collect"))
    yield steps
    gc.callbacks.pop()


@pytest.mark.oclgrind
def test_the_limit_can_be_reached_but_not_passed(memory):
    held = memory.fill_up()
    before = memory.stats()
    with pytest.raises(clmem.OutOfMemoryError):
        memory.take(1)
    assert memory.stats() == before
    held.pop()
    held.append(memory.take(QUARTER))
    assert memory.stats().peak_reserved_bytes == LIMIT


def test_drifting_sizes_stay_under_the_limit(memory):
    random, held = np.random.default_rng(1), []
    for size in random.integers(1, QUARTER, 150):
        held = [*held[-1:], memory.take(int(size))]
    assert memory.stats().peak_reserved_bytes <= LIMIT


def test_eviction_comes_before_the_collector_and_the_hooks(memory, steps):
    memory.on_pressure(steps.append)
    memory.fill_up()
    assert memory.take(LIMIT).size == LIMIT
    assert steps == []


def test_the_collector_comes_before_the_hooks(memory, steps):
    memory.on_pressure(steps.append)
    Cycle(memory.fill_up())
    assert memory.take(LIMIT).size == LIMIT
    assert steps == ["collect"]


def test_the_hooks_come_before_waiting_for_the_device(memory, make_gate, steps):
    gate, held = make_gate(), memory.fill_up()
    memory.keep_busy(held.pop(), gate)
    held.clear()
    memory.on_pressure(lambda _: steps.append("hook"))
    request = start(memory.take, LIMIT)
    assert eventually(lambda: "hook" in steps)
    time.sleep(0.05)
    # With no timeout too, pending memory that would make room is waited for.
    assert not request.done()
    open_gate(gate)
    assert request.result(60).size == LIMIT
    assert steps[:2] == ["collect", "hook"]
    assert memory.stats().peak_reserved_bytes == LIMIT


def test_pending_memory_that_would_not_make_room_is_not_waited_for(memory, make_gate):
    held = memory.fill_up()
    memory.keep_busy(held.pop(), make_gate())
    error = start(memory.take, 2 * QUARTER).exception(60)
    assert isinstance(error, clmem.OutOfMemoryError)
    assert (error.stats.live_bytes, error.stats.pending_bytes) == (3 * QUARTER, QUARTER)


@pytest.mark.parametrize("timeout", [60, None])
def test_a_request_waits_for_another_thread_to_let_go(make_memory, timeout):
    memory = make_memory(timeout=timeout)
    held, calls = memory.fill_up(), []
    memory.on_pressure(calls.append)
    request = start(memory.take, QUARTER)
    assert eventually(lambda: calls)
    time.sleep(0.02)
    assert not request.done()
    held.pop()
    assert request.result(60).size == QUARTER


def test_a_waiting_request_finds_a_cycle_that_is_dropped_later(make_memory):
    memory = make_memory(timeout=None)
    cycle, calls = Cycle(memory.fill_up()), []
    memory.on_pressure(calls.append)
    request = start(memory.take, QUARTER)
    assert eventually(lambda: calls)
    time.sleep(0.02)
    del cycle
    assert request.result(60).size == QUARTER


def test_a_request_gives_up_no_sooner_than_its_timeout(make_memory):
    memory = make_memory(timeout=0.05)
    _held, started = memory.fill_up(), time.perf_counter()
    with pytest.raises(clmem.OutOfMemoryError):
        memory.take(QUARTER)
    assert time.perf_counter() - started >= 0.05


def test_closing_the_pool_ends_a_waiting_request(make_memory):
    memory = make_memory(timeout=None)
    _held, calls = memory.fill_up(), []
    memory.on_pressure(calls.append)
    request = start(memory.take, QUARTER)
    assert eventually(lambda: calls)
    memory.pool.close()
    assert isinstance(request.exception(60), clmem.ClosedError)


@pytest.mark.parametrize("wrap", [lambda owner: owner, Cycle], ids=["plain", "in_cycles"])
def test_a_hook_runs_on_the_allocating_thread_for_as_long_as_it_helps(memory, wrap):
    cache, calls = [wrap(owner) for owner in memory.fill_up()], []

    def evict_one(shortfall):
        calls.append((threading.get_ident(), shortfall))
        cache.pop()

    memory.on_pressure(evict_one)
    thread, _ = start(lambda: (threading.get_ident(), memory.take(3 * QUARTER))).result(60)
    assert calls == [(thread, quarters * QUARTER) for quarters in (3, 2, 1)]


def test_hooks_run_in_order_until_one_helps_and_a_removed_one_does_not(memory):
    held, calls = memory.fill_up(), []
    removed = memory.on_pressure(lambda _: calls.append("removed"))
    memory.on_pressure(lambda _: calls.append("useless"))
    memory.on_pressure(lambda _: (calls.append("useful"), held.clear()))
    memory.on_pressure(lambda _: calls.append("spare"))
    removed.remove()
    removed.remove()
    memory.take(QUARTER)
    assert calls == ["useless", "useful"]


def test_a_hook_s_exception_reaches_the_caller_and_harms_nothing(memory):
    held = memory.fill_up()
    memory.on_pressure(lambda _: held.clear() if is_mended else 1 / 0)
    is_mended = False
    with pytest.raises(ZeroDivisionError):
        memory.take(QUARTER)
    is_mended = True
    assert memory.take(QUARTER).size == QUARTER


def test_a_hook_that_allocates_is_not_entered_again(memory):
    _held, calls = memory.fill_up(), []
    memory.on_pressure(lambda _: (calls.append("hook"), memory.take(KiB)))
    with pytest.raises(clmem.OutOfMemoryError):
        memory.take(QUARTER)
    assert calls == ["hook"]


def test_a_hook_may_wait_for_a_thread_that_uses_the_pool(memory):
    held = memory.fill_up()
    memory.on_pressure(lambda _: start(lambda: (held.clear(), memory.take(KiB).size)).result(30))
    assert memory.take(QUARTER).size == QUARTER


def test_a_request_that_can_never_fit_is_refused_at_once(make_memory, steps):
    memory = make_memory(timeout=None)
    memory.on_pressure(steps.append)
    memory.fill_up()
    memory.pool.finish()
    before = memory.stats()
    with pytest.raises(clmem.OutOfMemoryError, match="1(.0+)? MiB"):
        memory.take(LIMIT + 1)
    assert steps == []
    assert memory.stats() == before
    assert before.reserved_bytes == LIMIT


@pytest.mark.parametrize("kind", ["device", "lent", "host"])
@pytest.mark.parametrize("limit", [1000, 1_000_001])
def test_one_request_may_take_all_of_an_odd_limit(make_pool, kind, limit):
    memory = Memory(make_pool(limit=limit, host_limit=limit), kind)
    memory.take(limit // 3)
    assert memory.take(limit).size == limit
    assert memory.stats().peak_reserved_bytes == limit


def test_a_hook_does_not_drain_a_cache_whose_entries_are_still_busy(memory, make_gate):
    cache, gate = memory.fill_up(), make_gate()
    for index in range(len(cache)):
        memory.keep_busy(cache[index], gate)
    opener = threading.Timer(0.2, open_gate, [gate])

    def drop_one(_):
        if len(cache) == 4:
            opener.start()
        del cache[-1:]

    memory.on_pressure(drop_one)
    # A smaller size, so that the busy block itself won't do.
    memory.take(QUARTER // 8)
    opener.join()
    assert len(cache) == 3


@pytest.fixture
def long_rest(set_clock):
    set_clock(0)


def test_a_collection_that_freed_nothing_is_not_repeated_for_each_request(memory, steps, long_rest):
    cache = memory.fill_up()
    memory.on_pressure(lambda _: None)
    memory.on_pressure(lambda _: cache.pop(0))
    for _ in range(30):
        cache.append(memory.take(QUARTER))
    # One before the hooks, and one for what the useless hook might have let go of.
    assert steps == ["collect"] * 2


def test_a_collection_that_frees_something_is_repeated(memory, long_rest):
    calls = []
    memory.on_pressure(calls.append)
    for _ in range(5):
        Cycle(memory.take(LIMIT))
    assert calls == []


def test_what_a_hook_leaves_in_cycles_is_collected_before_an_error(memory, long_rest):
    held, cache = memory.take(LIMIT), []
    memory.on_pressure(lambda _: cache and cache.pop())
    with pytest.raises(clmem.OutOfMemoryError):
        memory.take(1)
    del held
    cache += map(Cycle, memory.fill_up())
    assert memory.take(LIMIT).size == LIMIT


@pytest.mark.parametrize("timeout", [0, None])
def test_a_collection_comes_before_each_error_and_in_a_long_wait(make_memory, long_rest, timeout):
    memory = make_memory(timeout=timeout)
    cache = memory.fill_up()
    memory.on_pressure(lambda _: cache.clear())
    Cycle(memory.take(LIMIT))
    assert start(memory.take, LIMIT).result(60).size == LIMIT
