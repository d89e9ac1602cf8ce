"""With ``spill=True``, live buffers move to the host and back, and only the counters show it."""

import csv
import threading
import time

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..kinds import DATA, kind_named
from ..support import SOURCE, KiB, MiB, eventually, open_gate, traffic
from ..survival import Cycle, assert_all_returns, collector_off, must_not_wait_for, start, together

COUNT = 4 * KiB
NBYTES = 4 * COUNT
RAMP = np.arange(COUNT, dtype=np.int32)


@pytest.fixture(autouse=True)
def _collector_off():
    with collector_off():
        yield


@pytest.fixture
def make_pool(make_pool):
    """Pools made from here on spill, and have room for `buffers` buffers."""
    return lambda buffers=3, **settings: make_pool(limit=buffers * NBYTES, spill=True, **settings)


@pytest.fixture
def unchecked(make_pool):
    """Check mode's guards move too, so that its traffic differs."""
    return make_pool(check=False)


def ramps(pool, count):
    """Return idle buffers, of which number n holds ``RAMP + n``."""
    buffers = []
    for number in range(count):
        buffers.append(pool.upload(RAMP + number))
        pool.finish()
    return buffers


def spill_all(pool):
    pool.empty(pool.limit, np.uint8).release()
    assert pool.stats().live_bytes == 0


def is_spilled(pool, buffer):
    """Only a spilled buffer's release changes that count."""
    before = pool.stats().spilled_bytes
    buffer.release()
    return pool.stats().spilled_bytes < before


@pytest.mark.oclgrind
@pytest.mark.parametrize("host_limit", [None, 2 * NBYTES, 0])
def test_four_times_the_limit_is_computed_on(make_pool, host_limit):
    pool = make_pool(host_limit=host_limit)
    buffers, add = ramps(pool, 12), pool.build(SOURCE).add
    for buffer in buffers * 2:
        pool.run(add, COUNT, buffer, 5)
    for number, buffer in enumerate(buffers):
        assert_array_equal(buffer.read(), RAMP + number + 10)
    stats, host = pool.stats(), pool.host.stats()
    assert (stats.requested_bytes, stats.spilled_bytes) == (12 * NBYTES, 9 * NBYTES)
    assert (stats.live_bytes, stats.peak_reserved_bytes) == (pool.limit, pool.limit)
    assert (stats.allocations, pool.active_blocks) == (12, 12)
    assert host.peak_reserved_bytes <= pool.host_limit
    assert host.live_bytes >= 9 * NBYTES or host_limit is not None
    del buffers, buffer
    assert_all_returns(pool)
    assert pool.stats().spilled_bytes == 0


@pytest.mark.oclgrind
@pytest.mark.parametrize("name", ["buffer", "view", "pitched", "image"])
def test_each_kind_of_memory_goes_on_working(make_pool, make_queue, name):
    pool, other = make_pool(), make_queue()
    kind = kind_named(name, pool.queue.device)
    handle, plain = kind.filled(pool), pool.zeros(DATA.shape, np.int32)
    steps = [
        (lambda: kind.load(pool, handle, plain, queue=other), plain, DATA),
        (lambda: handle.write(DATA + 1), handle, DATA + 1),
        (lambda: kind.load(pool, handle, plain), plain, DATA + 1),
        (lambda: handle.write_async(DATA + 2, queue=other), handle, DATA + 2),
        (lambda: kind.store(pool, plain, handle), handle, DATA + 1),
    ]
    for step, result, expected in steps:
        spill_all(pool)
        step()
        assert_array_equal(result.read(), expected)
        spill_all(pool)
        assert_array_equal(result.read(), expected)


def test_the_least_recently_used_go_first(make_pool):
    pool = make_pool()
    a, b, c = ramps(pool, 3)
    a.read()
    _new = pool.empty(COUNT, np.int32)
    assert [is_spilled(pool, buffer) for buffer in (a, b, c)] == [False, True, False]


def test_an_idle_buffer_goes_before_an_older_busy_one(make_pool, make_queue, make_gate):
    pool, gate = make_pool(2), make_gate()
    busy = pool.empty(COUNT, np.int32, queue=make_queue())
    busy.fill(7, wait_for=[gate])
    idle = pool.upload(RAMP)
    with must_not_wait_for(gate):
        _new = pool.zeros(COUNT, np.int32)
        assert_array_equal(idle.read(), RAMP)
    assert is_spilled(pool, idle)
    open_gate(gate)
    assert set(busy.read()) == {7}


def test_a_busy_buffer_is_spilled_once_its_commands_have_ended(make_pool, make_gate):
    pool, gate = make_pool(1), make_gate()
    (busy,) = ramps(pool, 1)
    busy.fill(7, wait_for=[gate])
    request = start(pool.upload, RAMP)
    time.sleep(0.1)
    assert not request.done()
    open_gate(gate)
    assert_array_equal(request.result(60).read(), RAMP)
    assert set(busy.read()) == {7}


def test_a_stuck_released_block_does_not_keep_a_buffer_from_coming_back(
    make_pool, make_queue, make_gate, set_clock
):
    pool, gate = make_pool(2), make_gate()
    spilled, idle = ramps(pool, 2)
    with pool.empty(COUNT, np.int32, queue=make_queue()) as stuck:
        stuck.fill(7, wait_for=[gate])
    with must_not_wait_for(gate):
        spilled[:1].fill(0)
        assert_array_equal(spilled.read(), RAMP)
        # Only the first command waits to see whether that block comes free.
        set_clock(0)
        for buffer in (idle, spilled):
            buffer[:1].fill(0)


def test_nothing_is_spilled_while_something_else_makes_room(make_pool):
    pool = make_pool()
    kept, *cache = ramps(pool, 3)
    Cycle(cache.pop())
    pool.on_pressure(lambda _: cache.clear())
    held = ramps(pool, 2)
    assert (cache, traffic(pool)) == ([], (0, 0))
    held.clear()
    # These fit only without their rounding.
    held = [pool.zeros(size, np.uint8) for size in (NBYTES + 1, NBYTES // 2 + 1, NBYTES // 2 - 2)]
    assert pool.stats().spilled_bytes == 0
    assert_array_equal(kept.read(), RAMP)


def test_released_memory_that_is_about_to_come_free_is_waited_for(make_pool, make_gate, set_clock):
    set_clock(0)
    pool, gate = make_pool(), make_gate()
    _idle, *released = ramps(pool, 3)
    released.pop().fill(0, wait_for=[gate])
    released.clear()
    threading.Timer(0.2, open_gate, [gate]).start()
    pool.empty(2 * COUNT, np.int32)
    assert traffic(pool) == (0, 0)


def test_a_hook_that_frees_only_spilled_buffers_is_not_called_on_and_on(make_pool):
    pool = make_pool()
    cache, _working = ramps(pool, 10), ramps(pool, 3)
    pool.on_pressure(lambda _: cache.pop())
    pool.empty(COUNT, np.int32)
    assert len(cache) == 9


def test_appending_beyond_half_the_limit_moves_the_buffer_only_a_few_times(unchecked):
    buffer = unchecked.zeros(1, np.int32)
    for size in range(32, 3 * COUNT, 32):
        buffer.resize(size)
        buffer[-32:].fill(size)
    assert_array_equal(buffer.read(), np.repeat(range(32, 3 * COUNT, 32), 32))
    assert traffic(unchecked)[0] < 10 * unchecked.limit


def test_what_was_not_written_is_not_copied_out_again(unchecked):
    pool, copy = unchecked, unchecked.build(SOURCE).copy
    x, y = ramps(pool, 2)
    spill_all(pool)
    assert traffic(pool) == (2 * NBYTES, 0)
    pool.run(copy, COUNT, x, y)
    spill_all(pool)
    assert traffic(pool) == (3 * NBYTES, 2 * NBYTES)
    assert_array_equal([x.read(), y.read()], [RAMP, RAMP])


def test_what_was_never_written_is_not_copied(unchecked):
    blank = unchecked.empty(COUNT, np.int32)
    spill_all(unchecked)
    assert unchecked.stats().spilled_bytes == blank.capacity_bytes == NBYTES
    blank[:5].fill(3)
    assert (set(blank[:5].read()), traffic(unchecked)) == ({3}, (0, 0))


def test_a_read_to_the_host_brings_nothing_back(unchecked):
    (buffer,), outs = ramps(unchecked, 1), np.zeros((3, COUNT), np.int32)
    spill_all(unchecked)
    buffer.read(outs[0, ::-1])
    buffer.read_async(outs[1]).wait()
    buffer[10:].read(outs[2, 10:])
    assert_array_equal(outs[:, 10:], [RAMP[::-1][10:], RAMP[10:], RAMP[10:]])
    buffer.read()[:] = -1
    assert_array_equal(buffer.read(), RAMP)
    assert (unchecked.stats().live_bytes, traffic(unchecked)[1]) == (0, 0)


def test_a_read_of_what_has_grown_on_the_host_brings_nothing_back(unchecked):
    (buffer,), blank = ramps(unchecked, 1), unchecked.empty(5, np.int32)
    spill_all(unchecked)
    buffer.resize(2 * COUNT)
    assert_array_equal(buffer.read()[:COUNT], RAMP)
    assert (blank.read().shape, unchecked.stats().live_bytes) == ((5,), 0)


@pytest.mark.parametrize("is_async", [False, True], ids=["read", "read_async"])
def test_a_read_ends_after_the_earlier_commands_of_its_queue(make_pool, make_gate, is_async):
    pool, gate, outs = make_pool(), make_gate(), np.zeros((2, COUNT), np.int32)
    (spilled,) = ramps(pool, 1)
    spill_all(pool)
    pool.upload(RAMP + 1).read_async(outs[0], wait_for=[gate])
    threading.Timer(0.1, open_gate, [gate]).start()
    if is_async:
        spilled.read_async(outs[1]).wait()
    else:
        spilled.read(outs[1])
    assert_array_equal(outs.copy(), [RAMP + 1, RAMP])


def test_a_blank_buffer_that_is_written_on_the_host_has_contents(unchecked):
    buffer = unchecked.empty(100, np.int32)
    spill_all(unchecked)
    buffer.write(RAMP[:100])
    unchecked.empty(100, np.int32).copy_from(buffer)
    buffer.resize(1000)
    assert_array_equal(buffer[:100].read(), RAMP[:100])


def test_host_copies_leave_pinned_memory_for_small_writes(make_pool, make_gate):
    pool, gate = make_pool(host_limit=4 * NBYTES, check=False), make_gate()
    *_spilled, last = ramps(pool, 9)
    with must_not_wait_for(gate):
        last[:10].write(RAMP[:10], wait_for=[gate])


def test_a_command_that_must_wait_for_room_makes_no_blocks_meanwhile(make_pool, make_gate):
    pool, gate = make_pool(2, check=False), make_gate()
    x, y = ramps(pool, 2)
    spill_all(pool)
    pool.stop_holding()
    pool.empty(COUNT, np.int32).fill(0, wait_for=[gate])
    before = pool.stats().driver_allocations
    threading.Timer(0.1, open_gate, [gate]).start()
    pool.run(pool.build(SOURCE).copy, COUNT, x, y)
    assert pool.stats().driver_allocations == before + 2


def test_a_read_of_a_spilled_buffer_waits_for_its_events_and_keeps_its_place(make_pool, make_gate):
    pool, gate = make_pool(), make_gate()
    (buffer,) = ramps(pool, 1)
    spill_all(pool)
    has_begun = threading.Event()
    reading = start(lambda: buffer.read(wait_for=(has_begun.set() or gate for _ in "x")))
    has_begun.wait()
    time.sleep(0.1)
    buffer.fill(7, queue=cl.CommandQueue(pool.context))
    assert not reading.done()
    open_gate(gate)
    assert_array_equal(reading.result(60), RAMP)


@pytest.mark.parametrize("is_pinned", [False, True], ids=["ordinary", "pinned"])
def test_a_read_does_not_overtake_its_queue_s_transfer_of_the_array(
    make_pool, make_gate, is_pinned
):
    pool, gate = make_pool(), make_gate()
    (spilled,) = ramps(pool, 1)
    spill_all(pool)
    target = pool.empty(COUNT, np.int32)
    array = (pool.host if is_pinned else np).zeros(COUNT, np.int32)
    target.write_async(array, wait_for=[gate])
    read = spilled.read_async(array)
    open_gate(gate)
    read.wait()
    assert not target.read().any()
    assert_array_equal(array, RAMP)


TRIPLE = np.dtype([("a", "i4"), ("b", "i4"), ("c", "i4")])
OVERWRITES = {
    "write": lambda y, source: y.write(source.read()),
    "write with events": lambda y, source: y.write(
        source.read(), wait_for=[cl.enqueue_marker(y.queue)]
    ),
    "write_async": lambda y, source: y.write_async(source.read()),
    "fill": lambda y, source: y.fill(source.read()[0]),
    "copy_from": lambda y, source: y.copy_from(source),
    "whole view": lambda y, source: y[:].copy_from(source),
}


@pytest.mark.parametrize("dtype", [np.int32, TRIPLE], ids=["int", "triple"])
@pytest.mark.parametrize("call", OVERWRITES)
def test_what_is_wholly_overwritten_is_not_copied_back(unchecked, call, dtype):
    pool, values = unchecked, np.full(COUNT // 2 - 100, 7, dtype)
    if dtype is TRIPLE:
        values["b"] = 8
    target = pool.zeros(values.shape, dtype)
    spill_all(pool)
    OVERWRITES[call](target, pool.upload(values))
    assert_array_equal(target.read(), values)
    spill_all(pool)
    assert_array_equal(target.read(), values)
    assert traffic(pool)[1] == 0


@pytest.mark.parametrize("call", [name for name in OVERWRITES if name != "whole view"])
def test_a_write_to_a_part_keeps_the_rest(make_pool, call):
    pool, expected = make_pool(), RAMP.copy()
    (target,), expected[:-1] = ramps(pool, 1), 7
    spill_all(pool)
    OVERWRITES[call](target[:-1], pool.upload(expected[:-1]))
    assert_array_equal(target.read(), expected)


def test_a_refused_fill_leaves_a_spilled_buffer_as_it_was(make_pool):
    pool, values = make_pool(), RAMP[:300].view(TRIPLE)
    buffer = pool.upload(values)
    spill_all(pool)
    for options in ({"queue": "main"}, {"wait_for": [None]}):
        with pytest.raises(clmem.ArgumentError):
            buffer.fill((1, 2, 3), **options)
    assert_array_equal(buffer.read(), values)


@pytest.mark.parametrize("size", [0, 10, COUNT, 2 * COUNT, 3 * COUNT])
@pytest.mark.parametrize("is_resident", [False, True], ids=["spilled", "resident"])
def test_a_resize_needs_room_for_the_new_size_alone(make_pool, size, is_resident):
    pool, kept = make_pool(), min(size, COUNT)
    (buffer,) = ramps(pool, 1)
    if not is_resident:
        spill_all(pool)
    buffer.resize(size)
    assert pool.stats().requested_bytes == 4 * size
    assert_array_equal(buffer.read()[:kept], RAMP[:kept])
    buffer[kept:].fill(7)
    spill_all(pool)
    assert_array_equal(buffer.read(), np.append(RAMP[:kept], [7] * (size - kept)))
    with pytest.raises(clmem.OutOfMemoryError, match="can never be allocated"):
        buffer.resize(3 * COUNT + 1)


@pytest.mark.parametrize("timeout", [0, None])
def test_a_command_whose_buffers_cannot_fit_together_raises_and_loses_nothing(make_pool, timeout):
    pool, values = make_pool(timeout=timeout), np.tile(RAMP, 2)
    x, y = pool.upload(values), pool.upload(values + 1)
    before = pool.stats(), traffic(pool)
    with pytest.raises(clmem.OutOfMemoryError, match="together.* 64 KiB.*limit is 48") as caught:
        pool.run(pool.build(SOURCE).copy, 1, x, y)
    assert (caught.value.requested, caught.value.limit) == (4 * NBYTES, pool.limit)
    assert (pool.stats().spilled_bytes, traffic(pool)) == (before[0].spilled_bytes, before[1])
    assert_array_equal([x.read(), y.read()], [values, values + 1])
    del x, y
    assert pool.stats().requested_bytes == 0


def test_a_command_whose_buffers_fit_only_without_rounding_runs(make_pool):
    pool = make_pool(4)
    x = pool.zeros(4 * COUNT, np.int32)
    y = pool.upload(np.tile(RAMP, 3))
    spill_all(pool)
    x[:1].fill(0)
    x.resize(COUNT)
    pool.run(pool.build(SOURCE).copy, COUNT, y, x)
    assert_array_equal(x.read(), RAMP)
    assert pool.stats().spilled_bytes == 0


def test_lent_and_borrowed_memory_stays_where_it_is(make_pool):
    pool = make_pool(2)
    spilled, borrowed = ramps(pool, 2)
    spill_all(pool)
    _lent = pool(NBYTES)
    with borrowed.borrow() as array:
        cl.enqueue_fill_buffer(array.queue, array.data, np.int32(7), 0, 4)
        for call in (lambda: pool.empty(1, np.uint8), lambda: spilled[:1].fill(0)):
            with pytest.raises(
                clmem.OutOfMemoryError, match="(?s)16 KiB is spilled.*borrowed buffer"
            ):
                call()
        assert_array_equal(spilled.read(), RAMP)
    del array
    spilled[:1].fill(7)
    assert_array_equal([spilled.read()[:2], borrowed.read()[:2]], [[7, 1], [7, 2]])


def test_spilled_buffers_give_their_pinned_memory_to_the_user_s_arrays(make_pool):
    pool = make_pool(host_limit=4 * NBYTES)
    buffers = ramps(pool, 8)
    assert pool.host.stats().live_bytes >= 2 * NBYTES
    assert not pool.host.zeros(pool.host_limit, np.uint8).any()
    for number, buffer in enumerate(buffers):
        assert_array_equal(buffer.read(), RAMP + number)


def test_threads_that_each_hold_memory_and_need_more_all_finish(make_pool, make_queue):
    pool = make_pool(2)
    program = pool.build(SOURCE)

    def work(number, queue):
        x = pool.upload(RAMP + number, queue=queue)
        for _ in range(25):
            y = pool.empty(COUNT, np.int32, queue=queue)
            pool.run(program.copy, COUNT, x, y)
            pool.run(program.add, COUNT, y, 1)
            x, _old = y, x
        return x.read()

    results = together(*[lambda n=n, queue=make_queue(): work(n, queue) for n in range(6)])  # noqa: B008
    assert_array_equal(results, [RAMP + number + 25 for number in range(6)])
    assert pool.stats().peak_reserved_bytes == pool.limit


def test_a_thread_that_keeps_a_buffer_busy_does_not_starve_another(make_pool, make_gate):
    pool, is_served = make_pool(1, check=False), threading.Event()
    (busy,), gates = ramps(pool, 1), [make_gate()]
    busy.fill(0, wait_for=gates)

    def keep_busy():
        """Each command is enqueued some time before the last one may end."""
        while not is_served.is_set():
            gates.append(cl.UserEvent(pool.context))
            opener = threading.Timer(0.01, open_gate, [gates.pop(0)])
            opener.start()
            busy.fill(7, wait_for=gates)
            opener.join()
        open_gate(gates[0])

    thread = start(keep_busy)
    try:
        start(pool.empty, COUNT, np.int32).result(30)
    finally:
        is_served.set()
        thread.result(30)
    assert set(busy.read()) == {7}


def test_large_buffers_of_many_sizes_survive(staged, make_pool):
    pool, random = make_pool(16 * MiB // NBYTES, host_limit=20 * MiB), np.random.default_rng(0)
    arrays = [random.integers(1 << 30, size=size, dtype="i4") for size in MiB + 9999 * np.arange(9)]
    buffers = [pool.upload(array) for array in arrays]
    for buffer in buffers:
        buffer[:1].fill(0)
    for buffer, array in zip(buffers, arrays, strict=True):
        assert_array_equal(buffer.read()[1:], array[1:])


def test_the_report_shows_what_is_spilled_and_the_traffic(unchecked):
    first, *_others = ramps(unchecked, 5)
    first[:1].fill(0)
    report = unchecked.report()
    assert "spilled 32 KiB, copied so far: 48 KiB to the host, 16 KiB back" in report
    assert "32 KiB in 2 x spilled buffer (4096,) of int32" in report


def test_a_trace_has_the_program_s_requests_and_not_the_moves(make_pool, tmp_path):
    pool = make_pool(1)
    with pool.record(tmp_path / "trace.csv"):
        first, second = ramps(pool, 2)
        first[:1].fill(0)
        second.release()
    rows = csv.DictReader((tmp_path / "trace.csv").read_text().splitlines())
    assert [row["op"] for row in rows] == ["a", "a", "f"]


def test_a_dropped_buffer_s_host_copy_goes_with_no_further_call(make_pool):
    pool = make_pool()
    buffers = ramps(pool, 1)
    spill_all(pool)
    heap = buffers.pop()._engine.state.heap
    assert eventually(lambda: not heap.stats().live_bytes)


def test_closing_kills_spilled_handles(make_pool):
    pool = make_pool()
    buffers = ramps(pool, 5)
    pool.close()
    assert (pool.stats().spilled_bytes, pool.stats().reserved_bytes) == (0, 0)
    with pytest.raises(clmem.ReleasedError):
        buffers[0].read()


def test_check_mode_s_guards_move_with_the_buffer(make_pool):
    pool = make_pool(check=True)
    buffer, blank, add = pool.upload(RAMP[:1000]), pool.empty(8, "i4"), pool.build(SOURCE).add
    spill_all(pool)
    pool.run(add, 1000, buffer, 1)
    with pytest.raises(clmem.UninitializedError):
        blank.read()
    spill_all(pool)
    with pytest.raises(clmem.OutOfBoundsError, match="offset 1000"):
        pool.run(add, 1001, buffer, 1)


@pytest.mark.parametrize("spill", ["no", None, 2, "2GiB"])
def test_spill_must_be_true_or_false(spill):
    with pytest.raises(clmem.ArgumentError, match="spill must be True or False"):
        clmem.Pool(spill=spill)
