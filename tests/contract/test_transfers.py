"""Transfers stage through pinned memory where that is faster, and succeed where they cannot."""

import itertools
import mmap
import threading

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..conftest import change_traits
from ..launching import ARRANGEMENTS, N, built, queue_pair
from ..support import KiB, MiB, eventually, open_gate
from ..survival import start
from ..table import intercept, refuse

pytestmark = pytest.mark.usefixtures("staged")

# The engine stages no more than this at once.
WINDOW = 64 * MiB
SENDS = {
    "upload": lambda pool, array, y: y.copy_from(pool.upload(array)),
    "write": lambda pool, array, y: y.write(array),
    "In": lambda pool, array, y: pool.run(built(pool.context).copy, y.size, clmem.In(array), y),
}


def numbers(nbytes):
    return np.arange(nbytes // 4, dtype=np.int32)


def copy_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("clmem-copy")}


@pytest.fixture
def many_processors(monkeypatch):
    monkeypatch.setattr("clmem.memory.settings.copy_threads", lambda: 4)


@pytest.mark.parametrize("send", SENDS)
@pytest.mark.parametrize("memory", ["ordinary", "pinned", "pinned by another pool"])
def test_only_ordinary_sources_are_staged(pool, make_pool, send, memory):
    array = numbers(MiB + 4 * N)
    if memory != "ordinary":
        array = (pool if memory == "pinned" else make_pool()).host.copy(array)
    y, before = pool.empty(MiB // 4, np.int32), pool.host.stats().allocations
    SENDS[send](pool, array[N:], y)
    assert (pool.host.stats().allocations > before) == (memory == "ordinary")
    assert np.array_equal(y.read(), array[N:])


@pytest.mark.oclgrind
def test_read_returns_a_pooled_pinned_array(pool):
    x = pool.upload(numbers(64 * KiB))
    for _ in range(50):
        result = x.read()
    assert (pool.host.stats().live_bytes, pool.host.stats().driver_allocations) == (64 * KiB, 1)
    x.fill(0)
    x.read()
    pool.close()
    assert np.array_equal(result, numbers(64 * KiB))


def test_a_pinned_target_is_not_staged(pool):
    x, out = pool.upload(numbers(MiB)), pool.host.empty(MiB // 4, np.int32)
    before = pool.host.stats().allocations
    assert x.read(out) is out
    assert pool.host.stats().allocations == before
    assert np.array_equal(out, numbers(MiB))


def test_nothing_large_is_staged_where_device_memory_is_host_memory(make_pool, monkeypatch):
    change_traits(monkeypatch, has_own_memory=False)
    pool = make_pool()
    assert np.array_equal(pool.upload(numbers(MiB)).read(), numbers(MiB))
    assert pool.host.stats().driver_allocations == 0


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("nbytes", [16 * KiB + 1, 4 * MiB, 13 * MiB + 5, WINDOW + 5 * MiB + 5])
def test_pieces_land_in_their_places(make_pool, make_queue, many_processors, arrangement, nbytes):
    first, second = queue_pair(make_queue, arrangement)
    array = np.random.default_rng(0).integers(1, 256, nbytes, np.uint8)
    x = make_pool(first).zeros(nbytes + 6, np.uint8)
    x[3:-3].write(array, queue=second)
    assert np.array_equal(x.read(), np.pad(array, 3))
    assert np.array_equal(x[3:-3].read(np.zeros_like(array)), array)


def test_copy_threads_start_with_a_large_copy_and_end_with_the_pool(make_pool, many_processors):
    before, pool = copy_threads(), make_pool()
    pool.upload(numbers(64 * KiB))
    assert copy_threads() <= before
    pool.upload(numbers(16 * MiB))
    assert 1 <= len(copy_threads() - before) <= 4
    pool.close()
    assert copy_threads() <= before


def test_staging_memory_is_not_reissued_while_its_upload_is_held_back(pool, make_gate):
    gate, array = make_gate(), numbers(MiB)
    buffers = [pool.empty(array.shape, np.int32) for _ in range(4)]
    for x in buffers:
        x.write(array, wait_for=[gate])
        array += 1
    open_gate(gate)
    for turn, x in enumerate(buffers):
        assert np.array_equal(x.read(), numbers(MiB) + turn)


def test_a_steady_loop_stops_pinning(pool):
    array, history = numbers(MiB), []
    for _ in range(30):
        with pool.upload(array) as x:
            assert x.read()[-1] == array[-1]
        history.append(pool.host.stats().driver_allocations)
    assert history[2] == history[-1]


@pytest.mark.parametrize("cause", ["no limit left", "limit of zero", "driver refuses"])
def test_transfers_fall_back_to_pageable_memory(staged, make_pool, cause):
    def refuse_to_pin(*arguments):
        return refuse("clEnqueueMapBuffer", arguments, cl.status_code.INVALID_BUFFER_SIZE)

    pool = make_pool(host_limit=0 if cause == "limit of zero" else 2 * MiB)
    hog = pool.host.empty(2 * MiB if cause == "no limit left" else 0, np.uint8)
    with intercept(**{"clEnqueueMapBuffer": refuse_to_pin} if cause == "driver refuses" else {}):
        for array, send in itertools.product((numbers(MiB), numbers(KiB)), SENDS.values()):
            y = pool.zeros(array.shape, np.int32)
            send(pool, array, y)
            assert np.array_equal(y.read(), array)
            assert np.array_equal(y.read(np.empty_like(array)), array)
        with pytest.raises(clmem.OutOfMemoryError, match="pinned"):
            pool.host.empty(MiB, np.uint8)
    assert pool.host.stats().peak_reserved_bytes == hog.nbytes


def test_an_upload_falls_back_half_way(make_pool, make_gate):
    pool, array, gate = make_pool(host_limit=WINDOW), numbers(WINDOW + 5 * MiB), make_gate()
    x = pool.empty(array.shape, np.int32)
    writer = start(lambda: (x.write(array, wait_for=[gate]), array.fill(-1)))
    assert eventually(lambda: pool.host.stats().pending_bytes == WINDOW)
    assert not eventually(writer.done, seconds=0.1)
    open_gate(gate)
    writer.result(60)
    assert np.array_equal(x.read(), numbers(WINDOW + 5 * MiB))
    assert pool.host.stats().peak_reserved_bytes <= WINDOW


def test_transfers_work_where_no_thread_can_start(make_pool, many_processors, monkeypatch):
    real = threading.Thread.start

    def refuse(thread):
        if thread.name.startswith("clmem-copy"):
            raise RuntimeError("can't start new thread")
        real(thread)

    pool, array = make_pool(), numbers(8 * MiB)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        x = pool.upload(array)
        out = x.read(np.zeros_like(array))
    assert np.array_equal(out, array)
    # Threads that start later must find no work left over.
    out.fill(7)
    assert np.array_equal(x.read(np.zeros_like(array)), array)
    pool.close()
    assert (out == 7).all()


@pytest.mark.parametrize("nbytes", [256 * KiB, 4 * MiB])
def test_the_padding_of_records_survives_staging(pool, nbytes):
    padded = np.dtype([("id", "u1"), ("weight", "f8")], align=True)
    data = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    x, out = pool.upload(data.view(padded)), np.zeros_like(data)
    x.read(out.view(padded))
    for result in (out, x.read(), pool.host.copy(data.view(padded))):
        assert np.array_equal(result.view(np.uint8), data)


def test_a_deferred_trim_survives_a_small_read(make_pool, make_queue, make_gate):
    pool, gate = make_pool(), make_gate()
    small = pool.upload(numbers(64))
    busy = pool.empty(MiB, np.uint8, queue=make_queue())
    busy.write_async(pool.host.zeros(MiB, np.uint8), wait_for=[gate])
    pool.host.trim()
    assert np.array_equal(small.read(), numbers(64))
    open_gate(gate)
    pool.finish()
    assert eventually(lambda: pool.host.stats().reserved_bytes == 0)


def test_a_pinned_request_waits_for_another_threads_staging(make_pool, make_gate):
    pool, gate = make_pool(host_limit=MiB), make_gate()
    x = pool.upload(pool.host.copy(numbers(MiB)))
    reader = start(lambda: x.read(np.empty(x.shape, x.dtype), wait_for=[gate]))
    assert eventually(lambda: pool.host.stats().live_bytes == MiB)
    opener = threading.Timer(0.2, open_gate, [gate])
    opener.start()
    try:
        assert pool.host.empty(1, np.uint8).size == 1
    finally:
        opener.join()
    assert np.array_equal(reader.result(30), numbers(MiB))


def test_a_signal_handler_may_close_the_pool_while_a_copy_thread_is_late(
    make_pool, many_processors, monkeypatch
):
    real_start, real_run, may_run = threading.Thread.start, threading.Thread.run, threading.Event()

    def start_then_close(thread):
        real_start(thread)
        if thread.name == "clmem-copy":
            pool.close()
            may_run.set()

    def run_late(thread):
        if thread.name == "clmem-copy":
            may_run.wait(30)
        real_run(thread)

    before, pool = copy_threads(), make_pool()
    x = pool.zeros(4 * MiB, np.uint8)
    out = np.ones(4 * MiB, np.uint8)
    monkeypatch.setattr(threading.Thread, "start", start_then_close)
    monkeypatch.setattr(threading.Thread, "run", run_late)
    assert not start(x.read, out).result(20).any()
    assert may_run.is_set()
    assert eventually(lambda: copy_threads() <= before)


@pytest.mark.parametrize("has_started", [False, True])
def test_ctrl_c_as_a_copy_thread_starts_leaves_none_behind(
    make_pool, many_processors, monkeypatch, has_started
):
    real = threading.Thread.start

    def interrupted(thread):
        if has_started:
            real(thread)
        raise KeyboardInterrupt

    before, pool, array = copy_threads(), make_pool(), numbers(8 * MiB)
    x = pool.empty(array.shape, np.int32)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        x.write(array)
    assert pool.host.stats().live_bytes == 0
    x.write(array)
    assert np.array_equal(x.read(np.zeros_like(array)), array)
    pool.close()
    assert eventually(lambda: copy_threads() <= before)


@pytest.mark.parametrize("method", ["write_async", "read_async"])
def test_an_async_copy_s_wait_lets_go_of_its_array(pool, method):
    x = pool.zeros(1000, np.int32)
    for view in [x, x[::-1]] * 10:
        with mmap.mmap(-1, x.nbytes) as mapped:  # Closing raises while an array on it lives.
            event = getattr(view, method)(np.frombuffer(mapped, np.int32))
            event.wait()
        assert event.command_execution_status == 0


def test_an_async_copy_s_event_is_pyopencl_s_and_may_be_dropped(pool):
    event = pool.zeros(4, np.int32).read_async(np.empty(4, np.int32))
    assert isinstance(event, cl.Event) and event in {cl.Event.from_int_ptr(event.int_ptr)}
    cl.enqueue_marker(pool.queue, wait_for=[event]).wait()
    cl.wait_for_events([event])
    pool.finish()
    twin = cl.Event.from_int_ptr(event.int_ptr)
    references = twin.reference_count
    del event
    assert twin.reference_count < references
