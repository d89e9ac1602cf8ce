"""When a request fails, what the error says, and why rounding is never the cause."""

import contextlib
import copy
import pickle
import time

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..support import SOURCE, KiB, MiB, books_of, eventually, open_gate
from ..survival import Cycle, collector_off, must_not_wait_for, start
from ..table import REAL, intercept, refuse


@pytest.fixture(autouse=True)
def _collector_off():
    with collector_off():
        yield


def refusal(call, *arguments):
    with pytest.raises(clmem.OutOfMemoryError) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize("seed", range(4))
def test_buffers_whose_sizes_add_up_to_the_limit_fit(make_pool, seed):
    pool, random = make_pool(limit=MiB), np.random.default_rng(seed)
    for _ in range(3):
        sizes = np.diff([0, *sorted(random.integers(0, MiB, 9)), MiB])
        arrays = [random.integers(0, 256, size, np.uint8) for size in sizes]
        with pool.scope() as scope:
            buffers = [scope.upload(array) for array in arrays]
            assert pool.stats().requested_bytes == MiB
            for buffer, array in zip(buffers, arrays, strict=True):
                np.testing.assert_array_equal(buffer.read(), array)
    assert pool.stats().peak_reserved_bytes == MiB


@pytest.mark.oclgrind
def test_a_buffer_s_spare_capacity_makes_way_and_its_views_survive(make_pool):
    pool, data = make_pool(limit=MiB), np.arange(KiB, dtype=np.int32)
    buffer = pool.zeros(MiB // 4, np.int32)
    buffer.resize(KiB)
    buffer.write(data)
    view = buffer[100:]
    assert pool.empty(MiB - data.nbytes, np.uint8).capacity_bytes == MiB - data.nbytes
    np.testing.assert_array_equal(view.read(), data[100:])


def test_spare_capacity_makes_way_only_once_its_commands_have_ended(make_pool, make_gate):
    pool, gate = make_pool(limit=MiB), make_gate()
    buffer = pool.zeros(MiB // 4, np.int32)
    buffer.resize(KiB)
    buffer.fill(7, wait_for=[gate])
    calls = []
    pool.on_pressure(calls.append)
    request = start(pool.empty, MiB // 2, np.uint8)
    assert eventually(lambda: calls)
    time.sleep(0.05)
    assert not request.done()
    open_gate(gate)
    assert request.result(60).nbytes == MiB // 2
    assert set(buffer.read()) == {7}


def test_growth_is_not_doubled_beyond_the_limit(make_pool):
    buffer = make_pool(limit=MiB).zeros(400 * KiB, np.uint8)
    buffer.resize(600 * KiB)
    assert not buffer[: 400 * KiB].read().any()


def test_a_refused_resize_changes_nothing(make_pool):
    pool, data = make_pool(limit=MiB), np.arange(KiB, dtype=np.int32)
    buffer, _other = pool.upload(data), pool.empty(MiB // 2, np.uint8)
    view = buffer[1:]
    refusal(buffer.resize, 200 * KiB)
    np.testing.assert_array_equal(view.read(), data[1:])
    assert pool.stats().requested_bytes == MiB // 2 + data.nbytes


def test_transfers_work_with_no_pinned_memory_left(staged, make_pool):
    pool, data = make_pool(host_limit=MiB, timeout=None), np.arange(64 * KiB)
    _held = pool.host.empty(MiB, np.uint8)
    np.testing.assert_array_equal(pool.upload(data).read(), data)
    assert pool.host.stats().peak_reserved_bytes == MiB


@pytest.mark.oclgrind
def test_more_than_the_device_s_largest_allocation_is_refused(make_pool):
    pool = make_pool(limit=1 << 60, host_limit=1 << 60, timeout=None)
    nbytes = pool.queue.device.max_mem_alloc_size + 1
    assert "largest allocation" in str(refusal(pool.empty, nbytes, np.uint8))
    assert refusal(pool.host.empty, nbytes, np.uint8).requested == nbytes
    assert pool.stats().driver_allocations == pool.host.stats().driver_allocations == 0


@pytest.fixture(params=["limit", "host_limit"])
def setting(request):
    return request.param


@pytest.fixture
def error(make_pool, setting):
    pool = make_pool(**{setting: MiB})
    memory = pool if setting == "limit" else pool.host
    _held = memory.empty(768 * KiB, np.uint8)
    return refusal(memory.empty, 512 * KiB, np.uint8)


@pytest.mark.oclgrind
def test_the_error_says_what_was_asked_what_is_held_and_what_to_do(error, setting):
    assert (error.requested, error.limit, error.stats.live_bytes) == (512 * KiB, MiB, 768 * KiB)
    for words in ("512 KiB", "1 MiB", "768 KiB is live", "pending", "idle", f"raise `{setting}`"):
        assert words in str(error)


def test_the_error_is_everyone_s_memory_error(error):
    assert all(isinstance(error, base) for base in (clmem.Error, MemoryError, cl.MemoryError))
    assert error.code == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE


@pytest.mark.parametrize("duplicate", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
def test_the_error_pickles(error, duplicate):
    copied = duplicate(error)
    assert type(copied) is clmem.OutOfMemoryError
    assert (str(copied), copied.requested, copied.limit) == (
        str(error),
        error.requested,
        error.limit,
    )
    assert copied.stats == error.stats


BIG = np.zeros(200 * KiB, np.int32)
# Each is given the only reference to a buffer of more than half the limit.
REFUSED_CALLS = {
    "empty": lambda pool, held: pool.empty(BIG.shape, BIG.dtype),
    "upload": lambda pool, held: pool.upload(BIG),
    "upload_of_a_pinned_array": lambda pool, held: pool.upload(pool.host.copy(BIG)),
    "copy_of_a_pinned_array": lambda pool, held: pool.host.copy(pool.host.copy(BIG)),
    "lend": lambda pool, held: pool(BIG.nbytes),
    "resize": lambda pool, held: held.pop().resize(BIG.shape),
    "resize_that_never_fits": lambda pool, held: held.pop().resize(MiB),
    "overlapping_copy": lambda pool, held: held[0][1:].copy_from(held.pop()[:-1]),
    "copy": lambda pool, held: held.pop().copy(),
    "zeros_like": lambda pool, held: pool.zeros_like(held.pop()),
    "assignment": lambda pool, held: held[0].__setitem__(np.s_[::-1], held.pop()),
    "run_on_a_view": lambda pool, held: pool.run(pool.build(SOURCE).add, 1, held.pop()[1:], 1),
    "run": lambda pool, held: pool.run(pool.build(SOURCE).copy, 1, held.pop(), clmem.Out(BIG)),
}


@pytest.mark.parametrize("call", REFUSED_CALLS)
def test_a_kept_error_keeps_no_memory_alive(make_pool, call):
    pool = make_pool(limit=MiB, host_limit=MiB)
    held = [pool.zeros(150 * KiB, np.int32)]
    error = refusal(REFUSED_CALLS[call], pool, held)
    held.clear()
    assert error.__traceback__ is not None
    assert (pool.stats().live_bytes, pool.host.stats().live_bytes) == (0, 0)


def test_the_error_says_that_it_was_a_temporary_that_did_not_fit(make_pool):
    pool = make_pool(limit=MiB)
    with pytest.raises(clmem.OutOfMemoryError, match=r"temporary .*\(153599,\) of int32"):
        pool.run(pool.build(SOURCE).add, 1, pool.zeros(150 * KiB, np.int32)[1:], 1)


FULL = "MEM_OBJECT_ALLOCATION_FAILURE"


@pytest.fixture
def refuse_while():
    """Return a function that has the driver run out of memory in a call, while a test holds."""

    def refuse_while(name, is_full):
        def call(*arguments):
            return refuse(name, arguments) if is_full() else REAL[name](*arguments)

        stack.enter_context(intercept(**{name: call}))

    with contextlib.ExitStack() as stack:
        yield refuse_while


@pytest.mark.parametrize("rung", ["evict", "collect", "hook"])
def test_a_driver_that_runs_out_at_an_enqueue_meets_the_same_ladder(pool, refuse_while, rung):
    buffer, held, calls = pool.empty(KiB, np.int32), [pool.empty(KiB, np.int32)], []
    pool.on_pressure(lambda nbytes: (calls.append(nbytes), held.clear()))
    if rung == "collect":
        Cycle(held.pop())
    elif rung == "evict":
        held.clear()
    refuse_while("clEnqueueFillBuffer", lambda: not books_of(pool).driver_releases)
    buffer.fill(7)
    assert set(buffer.read()) == {7}
    assert calls == ([buffer.nbytes] if rung == "hook" else [])


def test_a_driver_that_stays_full_is_quoted_and_the_buffer_is_unharmed(pool, refuse_while):
    buffer = pool.zeros(KiB, np.int32)
    refuse_while("clEnqueueFillBuffer", lambda: True)
    assert FULL in str(refusal(buffer.fill, 7))
    refusal(pool.zeros, KiB, np.int32)
    assert not buffer.read().any()
    assert pool.stats().requested_bytes == buffer.nbytes


def test_a_driver_that_refuses_to_pin_meets_the_same_ladder(staged, pool, refuse_while):
    held = [pool.host.empty(4 * MiB, np.uint8)]
    refuse_while("clEnqueueMapBuffer", lambda: pool.host.stats().reserved_bytes)
    assert FULL in str(refusal(pool.host.empty, 8 * MiB, np.uint8))
    pool.host.on_pressure(lambda _: held.clear())
    assert pool.host.empty(8 * MiB, np.uint8).nbytes == 8 * MiB


def test_a_drivers_refusal_does_not_wait_for_a_tiny_block_behind_a_gate(
    pool, make_queue, make_gate, refuse_while
):
    gate = make_gate()
    with pool.empty(16, np.uint8, queue=make_queue()) as tiny:
        tiny.fill(0, wait_for=[gate])
    refuse_while("clCreateBuffer", lambda: True)
    with must_not_wait_for(gate):
        assert FULL in str(refusal(pool.empty, MiB, np.uint8))


@pytest.mark.parametrize("call", ["clCreateBuffer", "clEnqueueWriteBuffer"])
def test_a_buffer_whose_exact_block_is_refused_stays_on_the_host(make_pool, refuse_while, call):
    pool, data = make_pool(limit=MiB, check=False), np.arange(KiB, dtype=np.int32)
    buffer, refusals = pool.zeros(MiB // 4, np.int32), [True]
    buffer.resize(KiB)
    buffer.write(data)
    refuse_while(call, lambda: refusals and refusals.pop())
    other = pool.empty(MiB - data.nbytes, np.uint8)
    assert (refusals, pool.stats().spilled_bytes) == ([], data.nbytes)
    assert "spilled 4 KiB" in pool.report()
    np.testing.assert_array_equal(buffer.read(), data)
    pool.run(pool.build(SOURCE).add, KiB, buffer, 1)
    np.testing.assert_array_equal(buffer.read(), data + 1)
    assert pool.stats().live_bytes == other.nbytes + data.nbytes


@pytest.mark.parametrize("spill", [False, True], ids=["refit", "spill"])
def test_a_buffer_that_cannot_be_copied_out_stays_on_the_device(make_pool, refuse_while, spill):
    pool, is_full = make_pool(limit=MiB, spill=spill), True
    buffer = pool.zeros(MiB, np.uint8)
    buffer.resize(MiB if spill else KiB)
    refuse_while("clEnqueueReadBuffer", lambda: is_full)
    assert f"moved to the host: clEnqueueReadBuffer failed: {FULL}" in str(
        refusal(pool.empty, KiB, np.uint8)
    )
    is_full = False
    assert not buffer.read().any()


def test_a_waiting_request_tries_refused_moves_again(make_pool, refuse_while):
    pool, refusals = make_pool(limit=MiB, spill=True, timeout=None), [True] * 5
    _buffer = pool.zeros(MiB, np.uint8)
    refuse_while("clEnqueueReadBuffer", lambda: refusals and refusals.pop())
    assert start(pool.empty, KiB, np.uint8).result(60).size == KiB


def test_a_refused_early_copy_fails_no_request(make_pool, refuse_while):
    pool = make_pool(limit=16 * KiB, spill=True, check=False)
    held = [pool.empty(KiB, np.uint8) for _ in range(2)]
    held += [pool.zeros(KiB, np.uint8) for _ in range(15)]
    pool.finish()
    refuse_while("clEnqueueReadBuffer", lambda: True)
    held.append(pool.empty(KiB, np.uint8))
    assert pool.stats().spilled_bytes == 2 * KiB


def test_a_refused_overwrite_leaves_a_spilled_buffer_whole(make_pool, refuse_while):
    pool, data = make_pool(limit=4 * KiB, spill=True, check=False), np.arange(KiB, dtype=np.int32)
    buffer, _other = pool.upload(data), pool.upload(data + 1)
    refuse_while("clEnqueueFillBuffer", lambda: True)
    refusal(buffer.fill, 7)
    np.testing.assert_array_equal(buffer.read(), data)
