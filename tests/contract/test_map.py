"""`pool.map` gives results in order, with rounds overlapped, and leaves nothing behind."""

import collections
import gc
import itertools
import pathlib
import weakref
from concurrent import futures

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..kinds import DATA, kind_named
from ..support import SOURCE, KiB, MiB, eventually, open_gate
from ..survival import assert_all_returns, collector_off, must_not_wait_for, start
from ..table import REAL, intercept
from ..watching import watch_calls

# Counts of int32. On any device the first is staged, and the second may get queues of its own.
SMALL, LARGE = KiB, 64 * KiB
sizes = pytest.mark.parametrize("count", [SMALL, LARGE], ids=["small", "large"])


@pytest.fixture(autouse=True)
def _no_collections():
    with collector_off():
        yield


def chunks(length, count):
    return [np.full(count, number, np.int32) for number in range(length)]


def adding(pool, gates=()):
    """Return a step that adds one into a new buffer. Its first launches wait for `gates`."""
    program, gates = pool.build(SOURCE), iter(gates)

    def step(x):
        y, gate = pool.empty_like(x), next(gates, None)
        pool.run(program.copy, x.size, x, y, local_size=64, wait_for=gate and [gate])
        pool.run(program.add, x.size, y, 1, local_size=64)
        step.calls += 1
        return y

    step.calls = 0
    return step


def values_of(results):
    """Return each result's only value."""
    return [np.unique(result).item() for result in results]


@pytest.mark.oclgrind
def test_results_come_in_order(pool):
    assert values_of(pool.map(adding(pool), chunks(20, 64))) == list(range(1, 21))


@pytest.mark.parametrize("depth", [None, 1, 2, 7])
@pytest.mark.parametrize("out_of_order", [False, True])
def test_sizes_may_vary_and_results_may_be_kept(make_pool, make_queue, depth, out_of_order):
    pool, random = make_pool(make_queue(out_of_order)), np.random.default_rng(0)
    counts = random.choice([0, 64, SMALL, 20 * KiB, LARGE, 5 * LARGE], 40)
    items = [random.integers(0, 999, count, np.int32) for count in counts]
    results = list(pool.map(adding(pool), items, depth=depth))
    for item, result in zip(items, results, strict=True):
        assert_array_equal(result, item + 1, strict=True)


def test_nothing_starts_until_a_result_is_asked_for(pool):
    step, source = adding(pool), iter(chunks(9, SMALL))
    results = pool.map(step, source, depth=3)
    assert step.calls == 0 and iter(results) is results
    next(results)
    assert (step.calls, next(source)[0]) == (3, 3)


@sizes
@pytest.mark.parametrize("depth", [None, 3])
def test_later_rounds_start_while_the_first_is_held_back(make_pool, make_gate, count, depth):
    pool, gate = make_pool(check=False), make_gate()
    step, most = adding(pool, [gate]), depth or (16 if count == SMALL else 4)
    consumer = start(values_of, pool.map(step, chunks(30, count), depth=depth))
    assert eventually(lambda: step.calls == most)
    assert not futures.wait([consumer], 0.1).done
    assert step.calls == most
    open_gate(gate)
    assert consumer.result(30) == list(range(1, 31))


@sizes
def test_a_result_does_not_wait_for_later_rounds(make_pool, make_gate, count):
    pool, gates = make_pool(check=False), [None, make_gate(), make_gate()]
    results = pool.map(adding(pool, gates), chunks(3, count), depth=3)
    for number, gate in enumerate(gates[1:], 1):
        with must_not_wait_for(gate):
            assert values_of([next(results)]) == [number]
        open_gate(gate)
    assert values_of(results) == [3]


def test_a_later_round_that_ends_first_waits_its_turn(make_pool, make_queue, make_gate):
    pool, gate, ended = make_pool(check=False), make_gate(), []
    add = pool.build(SOURCE).add

    def step(number):
        y = pool.zeros(SMALL, np.int32, queue=make_queue())
        ended.append(pool.run(add, SMALL, y, number, wait_for=None if number else [gate]))
        return y

    consumer = start(values_of, pool.map(step, range(2), depth=2))
    assert eventually(lambda: len(ended) == 2 and ended[1].command_execution_status == 0)
    assert not consumer.done()
    open_gate(gate)
    assert consumer.result(30) == [0, 1]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_large_upload_ends_while_an_earlier_kernel_is_held_back(make_pool, make_gate, is_pinned):
    pool, gate = make_pool(check=False), make_gate()
    other, add_one, seen = cl.CommandQueue(pool.context), adding(pool, [gate]), []
    items = [pool.host.copy(item) if is_pinned else item for item in chunks(3, LARGE)]

    def step(x):
        assert x.queue is pool.queue
        if add_one.calls == 2:
            with must_not_wait_for(gate):
                seen.append(x.read(queue=other))
            open_gate(gate)
        return add_one(x)

    assert values_of(pool.map(step, items)) == [1, 2, 3]
    assert values_of(seen) == [2]


def test_small_copies_stay_on_the_pool_s_queue_and_large_ones_have_their_own(make_pool):
    pool, queues = make_pool(check=False), {}

    def noting(name):
        def call(queue, *rest):
            queues[name] = queue
            return REAL[name](queue, *rest)

        return call

    for count, expected in [(SMALL, 1), (LARGE, 3)]:
        with intercept(**{n: noting(n) for n in ("clEnqueueWriteBuffer", "clEnqueueReadBuffer")}):
            list(pool.map(adding(pool), chunks(3, count), depth=3))
        assert len({pool.queue.int_ptr, *queues.values()}) == expected


def test_with_no_depth_a_slow_source_is_read_only_one_item_ahead(pool):
    def source():
        for item in chunks(8, SMALL):
            pool.finish()
            yield item

    step = adding(pool)
    ahead = [step.calls - number for number, _ in enumerate(pool.map(step, source()), 1)]
    assert max(ahead) == 1


@sizes
@pytest.mark.parametrize("is_pinned", [False, True])
def test_an_endless_source_may_refill_one_array(make_pool, make_gate, count, is_pinned):
    pool, gate = make_pool(check=False), make_gate()
    array = (pool.host if is_pinned else np).empty(count, np.int32)

    def source():
        for number in itertools.count():
            array.fill(number)
            if number == 3:
                open_gate(gate)
            yield array

    results = pool.map(adding(pool, [gate]), source(), depth=4)
    assert values_of(itertools.islice(results, 50)) == list(range(1, 51))
    assert pool.stats().peak_reserved_bytes <= 16 * array.nbytes


def test_tuples_go_in_and_out(pool):
    add, point = pool.build(SOURCE).add, collections.namedtuple("point", "x name")

    def step(x, amount, name, resident):
        pool.run(add, x.size, x, amount)
        return point(x, name), (resident[:2], None, 1.5, np.ones(1))

    resident = pool.upload(np.arange(4))
    ((first, rest),) = pool.map(step, [(np.zeros(2, np.int32), 5, "a", resident)])
    assert (first.x.tolist(), first.name) == ([5, 5], "a")
    assert (rest[0].tolist(), rest[1], rest[2], rest[3].tolist()) == ([0, 1], None, 1.5, [1])
    assert resident.read()[3] == 3


def test_labels_pass_through_and_a_record_of_a_refilled_array_is_copied(pool):
    records, path = np.zeros(1, [("id", np.int32)]), pathlib.Path("chunk")

    def source():
        for records["id"] in range(4):
            yield records[0], path

    results = list(pool.map(lambda item: item, source(), depth=4))
    assert [(record["id"], label) for record, label in results] == [(n, path) for n in range(4)]
    with pytest.raises(clmem.ArgumentError, match="cannot upload set"):
        list(pool.map(print, [{1}]))


def test_dicts_go_both_ways_as_tuples_do(pool):
    item = {"x": np.arange(3), "name": "first", "rest": ({"y": np.ones(2)},)}
    (whole,) = pool.map(lambda item: item, [item])
    assert list(whole) == list(item) and whole["name"] == "first"
    assert (whole["x"].tolist(), whole["rest"][0]["y"].tolist()) == ([0, 1, 2], [1, 1])
    (spread,) = pool.map(lambda name, rest, x: {name: x[1:]}, [item])
    assert spread["first"].tolist() == [1, 2]
    with pytest.raises(clmem.ArgumentError, match="0 is no name"):
        list(pool.map(lambda a, b: a, [{0: 1, 1: 2}]))


def test_a_step_with_one_parameter_gets_the_whole_tuple(pool):
    ((second, first),) = pool.map(lambda pair: pair[::-1], [([1, 2], np.eye(2).T[::-1])])
    assert (first.tolist(), second.tolist()) == ([1, 2], [[0, 1], [1, 0]])


@pytest.mark.parametrize("name", ["buffer", "view", "tile", "pitched", "image"])
def test_a_step_may_return_any_kind_of_memory_of_any_pool(pool, make_pool, name):
    kind, other = kind_named(name, pool.device), make_pool()
    results = list(pool.map(lambda number: kind.filled((pool, other)[number % 2]), range(4)))
    assert_array_equal(results, [DATA] * 4)


@sizes
def test_uploads_are_released_and_what_the_step_returns_is_not(pool, count):
    add, total, given = pool.build(SOURCE).add, pool.zeros(count, np.int32), []

    def step(x):
        given.append(x)
        pool.run(add, count, total, 1)
        return total

    assert values_of(pool.map(step, chunks(6, count))) == [1, 2, 3, 4, 5, 6]
    assert pool.stats().requested_bytes == total.nbytes
    for x in given:
        with pytest.raises(clmem.ReleasedError, match="To keep one, copy"):
            x.read()
    with pytest.raises(clmem.ReleasedError, match="What the step of map"):
        list(pool.map(lambda x: x.release() or x, chunks(1, count)))


def test_a_step_that_returns_nothing_is_paced_by_its_commands(make_pool, make_gate):
    pool, gate = make_pool(check=False), make_gate()
    add_one = adding(pool, [gate])
    consumer = start(list, pool.map(lambda x: add_one(x).release(), chunks(9, SMALL), depth=2))
    assert eventually(lambda: add_one.calls == 2)
    assert not futures.wait([consumer], 0.1).done
    assert add_one.calls == 2
    open_gate(gate)
    assert consumer.result(30) == [None] * 9


@sizes
@pytest.mark.parametrize("rounds", [1, 1.5, 2])
@pytest.mark.parametrize("host_rounds", [0, 1, 9])
def test_a_limit_that_holds_one_round_is_enough(make_pool, count, rounds, host_rounds):
    pool = make_pool(limit=int(rounds * 8 * count), host_limit=host_rounds * 8 * count)
    assert values_of(pool.map(adding(pool), chunks(12, count), depth=8)) == list(range(1, 13))
    assert pool.stats().peak_reserved_bytes <= pool.limit


@pytest.mark.parametrize("limit", ["limit", "host_limit"])
def test_a_tight_limit_keeps_fewer_rounds_in_flight(staged, make_pool, make_gate, limit):
    pool, gate = make_pool(check=False, **{limit: 16 * LARGE}), make_gate()
    step = adding(pool, [None, gate])
    results = pool.map(step, chunks(9, LARGE), depth=8)
    with must_not_wait_for(gate):
        first = next(results).copy()
    assert 1 < step.calls <= 4
    open_gate(gate)
    assert values_of([first, *results]) == list(range(1, 10))


def test_results_in_flight_give_way_to_a_source_that_needs_pinned_memory(staged, make_pool):
    pool, counts = make_pool(host_limit=MiB + 32 * KiB), [16 * KiB, 256 * KiB] * 3
    source = (pool.host.copy(np.full(count, count, np.int32)) for count in counts)
    assert list(map(np.max, pool.map(lambda x: x, source, depth=4))) == counts


def test_uploads_do_not_pile_up_behind_a_queue_that_no_result_waits_for(
    staged, make_pool, make_queue, make_gate
):
    pool, queue, gate = make_pool(check=False), make_queue(), make_gate()
    add = pool.build(SOURCE).add

    def step(x):
        pool.run(add, LARGE, x, 1, queue=queue, wait_for=[gate])

    consumer = start(list, pool.map(step, chunks(60, LARGE), depth=3))
    futures.wait([consumer], 0.5)
    assert pool.stats().driver_allocations < 20
    open_gate(gate)
    assert len(consumer.result(30)) == 60


def test_a_deep_stream_s_uploads_take_no_block_from_a_held_kernel(make_pool, make_gate):
    pool, gate = make_pool(check=False), make_gate()
    step = adding(pool, [gate])
    consumer = start(values_of, pool.map(step, map(pool.host.copy, chunks(20, LARGE)), depth=12))
    assert eventually(lambda: step.calls == 12)
    open_gate(gate)
    assert consumer.result(30) == list(range(1, 21))


def test_a_stuck_round_holds_up_no_other_stream(make_pool, make_queue, make_gate):
    pool, queue, gate = make_pool(check=False), make_queue(), make_gate()

    def step(number):
        y = pool.empty(LARGE, np.int32, queue=queue)
        y.fill(number, wait_for=[gate] if number else None)
        return y

    next(pool.map(step, range(4), depth=4))
    with must_not_wait_for(gate):
        assert values_of(pool.map(lambda x: x, chunks(5, LARGE), depth=4)) == [0, 1, 2, 3, 4]


def test_streams_in_turn_use_the_same_queues(make_pool):
    pool = make_pool(check=False)
    list(pool.map(lambda x: x, chunks(4, LARGE), depth=4))
    with watch_calls("clCreateCommandQueue") as calls:
        list(pool.map(lambda x: x, chunks(4, LARGE), depth=4))
    assert calls == []


def test_a_half_used_stream_in_a_cycle_with_its_pool_is_collected(make_queue):
    class Program:
        def __init__(self):
            self.pool = clmem.Pool(make_queue())
            self.pool.on_pressure(lambda _: self)
            self.results = self.pool.map(lambda x: x, chunks(9, SMALL))
            next(self.results)

    program = weakref.ref(Program())
    assert eventually(lambda: gc.collect() >= 0 and program() is None)


def test_a_round_that_cannot_fit_fails_in_its_turn(make_pool):
    pool = make_pool(limit=MiB)
    items = [np.zeros(count, np.int32) for count in (SMALL, 2 * LARGE, SMALL, 3 * LARGE, SMALL)]
    results = pool.map(adding(pool), items, depth=5)
    assert [next(results).size for _ in range(3)] == [SMALL, 2 * LARGE, SMALL]
    with pytest.raises(clmem.OutOfMemoryError):
        next(results)


@sizes
@pytest.mark.parametrize("culprit", ["source", "step", "item", "result"])
def test_an_error_comes_after_the_earlier_results_and_ends_the_stream(pool, count, culprit):
    add_one = adding(pool)

    def source():
        yield from chunks(3, count)
        if culprit == "source":
            raise LookupError
        yield (np.zeros(count), [[1], [1, 2]]) if culprit == "item" else np.zeros(count, np.int32)
        raise AssertionError("The source was read after the error.")

    def step(x):
        if add_one.calls < 3:
            return add_one(x)
        if culprit == "step":
            raise LookupError
        return [x]

    results = pool.map(step, source(), depth=8)
    assert values_of(itertools.islice(results, 3)) == [1, 2, 3]
    with pytest.raises(LookupError if culprit in ("source", "step") else clmem.ArgumentError):
        next(results)
    assert list(results) == []
    assert_all_returns(pool)


def test_a_step_that_raises_stop_iteration_does_not_end_the_stream_silently(pool):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(pool.map(lambda x: next(iter(())), chunks(2, SMALL)))


@sizes
@pytest.mark.parametrize("closes", [False, True])
def test_stopping_early_does_not_wait_and_leaves_nothing_live(make_pool, make_gate, count, closes):
    pool, gate = make_pool(check=False), make_gate()
    results = pool.map(adding(pool, [None, gate]), chunks(9, count), depth=4)
    with must_not_wait_for(gate):
        next(results)
        assert pool.stats().live_bytes == 0
        if closes:
            results.close()
        else:
            del results
    assert pool.host.stats().live_bytes == 0
    # These would be overwritten if the abandoned reads' memory were given out again.
    arrays = [pool.host.zeros(count, np.int32) for _ in range(8)]
    open_gate(gate)
    pool.finish()
    assert not np.any(arrays)
    del arrays
    assert_all_returns(pool)


@sizes
def test_streams_may_feed_each_other_and_run_on_several_threads(pool, count):
    def chain():
        return values_of(pool.map(adding(pool), pool.map(adding(pool), chunks(20, count))))

    consumers = [start(chain) for _ in range(3)]
    assert [consumer.result(60) for consumer in consumers] == [list(range(2, 22))] * 3


def test_rounds_in_flight_outlast_their_pool_and_no_new_one_starts(pool):
    results = pool.map(adding(pool), chunks(9, SMALL), depth=3)
    next(results)
    pool.close()
    assert values_of(itertools.islice(results, 2)) == [2, 3]
    with pytest.raises(clmem.ClosedError):
        next(results)
    with pytest.raises(clmem.ClosedError):
        pool.map(print, [])


def test_check_mode_names_a_result_that_nothing_wrote(make_pool):
    pool = make_pool(check=True)
    items = zip(chunks(4, LARGE), itertools.count())
    results = pool.map(lambda x, n: pool.empty_like(x) if n == 3 else x, items, depth=4)
    assert values_of(itertools.islice(results, 3)) == [0, 1, 2]
    with pytest.raises(clmem.UninitializedError):
        next(results)


@pytest.mark.parametrize("depth", [0, -1, 1.5, True, "2"])
def test_a_bad_depth_is_refused_at_once(pool, depth):
    with pytest.raises(clmem.ArgumentError, match="depth"):
        pool.map(print, [], depth=depth)


def test_a_bad_step_or_source_is_refused(pool):
    with pytest.raises(clmem.ArgumentError, match="not list"):
        pool.map([], print)
    with pytest.raises(clmem.ArgumentError, match="run"):
        next(pool.map(pool.build(SOURCE).add, [[1]]))
    with pytest.raises(clmem.ArgumentError, match="iterable"):
        pool.map(print, 3)
