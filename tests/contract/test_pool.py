"""A pool reuses blocks, keeps true books, and lets go by scope, trim and close."""

import csv
import dataclasses
import threading

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.diagnostics.traces.models import PyopenclModel

from ..launching import ARRANGEMENTS, VALUES, N, built, queue_pair
from ..support import ROOT, KiB, MiB, eventually, has_ended, open_gate

TRACES = sorted((ROOT / "benchmarks" / "traces").glob("*.csv"))


@pytest.mark.oclgrind
def test_statistics_follow_a_buffers_life(pool):
    x = pool.empty(1000, np.uint8)
    assert pool.stats() == clmem.Stats(1000, 1024, 0, 0, 1024, 1024, 1, 1, 0)
    x.release()
    assert pool.stats() == clmem.Stats(0, 0, 0, 1024, 1024, 1024, 1, 1, 0)
    pool.empty(990, np.uint8).release()
    pool.trim()
    assert pool.stats() == clmem.Stats(0, 0, 0, 0, 0, 1024, 2, 1, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        pool.stats().live_bytes = 1


@pytest.mark.oclgrind
def test_capacities_are_geometric_and_a_request_takes_the_best_fit(pool):
    buffers = [pool.empty(size, np.uint8) for size in (4096, 4097, 5121, 6145, 7169)]
    assert [x.capacity_bytes for x in buffers] == [4096, 5120, 6144, 7168, 8192]
    del buffers
    assert pool.empty(5000, np.uint8).capacity_bytes == 5120
    assert pool.stats().driver_allocations == 5
    assert pool.empty(8, np.uint8).capacity_bytes < 4096


def test_drifting_sizes_strand_nothing(pool):
    for step in range(60):
        with pool.empty(int(100 * KiB * 1.08**step), np.uint8) as x:
            x[:1].fill(0)
            pool.finish()
    assert pool.stats().peak_reserved_bytes <= 1.6 * x.nbytes


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.stem)
@pytest.mark.parametrize("device", ["idle", "keeping up", "behind"])
def test_a_trace_stays_near_its_live_peak_with_few_driver_allocations(make_pool, path, device):
    # Check mode would poison many gigabytes.
    pool, model = make_pool(limit="4GiB", check=False), PyopenclModel()
    buffers, live, peak = {}, 0, 0
    with path.open() as file:
        for row in csv.DictReader(file):
            number = int(row["id"])
            if row["op"] == "a":
                buffers[number] = pool.empty(int(row["bytes"]), np.uint8)
                if device != "idle":
                    buffers[number][:1].fill(0)
                if device == "keeping up":
                    pool.finish()
                model.allocate(number, buffers[number].nbytes)
                live += buffers[number].nbytes
                peak = max(peak, live)
            else:
                model.free(number, buffers[number].nbytes)
                live -= buffers.pop(number).nbytes
    # A request does not wait for busy victims, so there the peak depends on the device's pace.
    assert device == "behind" or pool.stats().peak_reserved_bytes <= 1.6 * peak
    assert pool.stats().driver_allocations <= model.driver_allocations


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(
    "steps",
    [
        [[MiB, MiB]],
        [[KiB << power] for power in range(11)],
        [[MiB], [100 * KiB] * 10, [10 * KiB] * 100],
        [[size, 3 * size] for size in range(10_000, 400_000, 30_000)],
    ],
    ids=["steady", "doubling", "phases", "ramp"],
)
def test_a_loop_that_repeats_its_sizes_stops_calling_the_driver(
    make_pool, make_queue, arrangement, steps
):
    queues = queue_pair(make_queue, arrangement)
    pool, history = make_pool(queues[0]), []
    for _ in range(10):
        for turn, sizes in enumerate(steps):
            with pool.scope() as scope:
                for size in sizes:
                    x = scope.empty(size, np.uint8, queue=queues[turn % 2])
                x.fill(1)
                assert x[:1].read() == 1
        history.append((pool.stats().driver_allocations, pool.stats().driver_releases))
    assert history[-5] == history[-1]


@pytest.mark.oclgrind
def test_a_scope_releases_all_but_what_it_keeps(pool):
    with pool.scope() as scope:
        made = [scope.empty(N, "i4"), scope.zeros(N, "i4"), scope.pitched((4, 4), "i4")]
        result = scope.upload(VALUES)
        assert scope.keep(result) is result
    assert pool.stats().requested_bytes == VALUES.nbytes
    assert np.array_equal(result.read(), VALUES)
    for handle in made:
        with pytest.raises(clmem.ReleasedError):
            handle.read()
    with pytest.raises(clmem.ClosedError, match="scope has ended"):
        scope.empty(1, "i4")


@pytest.mark.oclgrind
def test_scopes_nest_and_release_on_an_exception(pool):
    with pool.scope() as outer:
        x = outer.upload(VALUES)
        with pytest.raises(KeyError), pool.scope() as inner:
            y = inner.upload(VALUES)
            raise KeyError
        assert (x.capacity_bytes, y.capacity_bytes) == (VALUES.nbytes, 0)
    assert pool.stats().live_bytes == 0


@pytest.mark.oclgrind
@pytest.mark.parametrize(("keep", "left"), [(0, 0), (9000, 8192), ("8KiB", 8192), ("1 GB", 16384)])
def test_trim_keeps_no_more_than_it_is_told(pool, keep, left):
    x = pool.upload(VALUES)
    spare = [pool.empty(N, np.int32) for _ in range(4)]
    del spare
    pool.trim(keep)
    assert pool.stats().idle_bytes == left
    assert np.array_equal(x.read(), VALUES)


@pytest.mark.parametrize("call", ["finish", "close"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_finish_and_close_wait_for_every_queue(make_pool, make_queue, make_gate, arrangement, call):
    first, second = queue_pair(make_queue, arrangement)
    pool, gate, out = make_pool(first), make_gate(), np.zeros_like(VALUES)
    pool.upload(VALUES).read_async(out, queue=second, wait_for=[gate])
    pool.zeros(1, np.int32)
    opener = threading.Timer(0.03, open_gate, [gate])
    opener.start()
    try:
        getattr(pool, call)()
        assert np.array_equal(out, VALUES)
    finally:
        opener.join()


@pytest.mark.oclgrind
def test_close_frees_everything_and_kills_live_handles(make_queue):
    with clmem.Pool(make_queue()) as pool:
        x = pool.upload(VALUES)
        pool.zeros(N, np.float64).release()
    pool.close()
    assert (pool.stats().reserved_bytes, pool.stats().driver_releases) == (0, 2)
    with pytest.raises(clmem.ReleasedError, match="pool closed"):
        x.read()


CALLS = {
    "empty": lambda pool: pool.empty(N, np.int32),
    "empty of size zero": lambda pool: pool.empty(0, np.int32),
    "upload": lambda pool: pool.upload(VALUES),
    "scope": lambda pool: pool.scope(),
    "build": lambda pool: pool.build(""),
    "run": lambda pool: pool.run(built(pool.context).set, 1, None, 1),
    "finish": lambda pool: pool.finish(),
    "host.empty": lambda pool: pool.host.empty(1, np.int32),
    "with": lambda pool: pool.__enter__(),
}


@pytest.mark.oclgrind
@pytest.mark.parametrize("call", CALLS)
def test_a_closed_pool_refuses_work(pool, call):
    x = pool.upload(VALUES)
    pool.close()
    x.release()
    with pytest.raises(clmem.ClosedError):
        CALLS[call](pool)


def test_a_with_block_that_raises_does_not_wait_and_frees_later(make_pool, make_gate):
    gate, out = make_gate(), np.zeros_like(VALUES)
    with pytest.raises(KeyError), make_pool() as pool:
        x = pool.upload(VALUES)
        event = x.read_async(out, wait_for=[gate])
        raise KeyError
    assert not has_ended(event)
    assert pool.stats().reserved_bytes == VALUES.nbytes
    open_gate(gate)
    assert eventually(lambda: pool.stats().reserved_bytes == 0)
    assert np.array_equal(out, VALUES)


@pytest.mark.oclgrind
def test_a_pool_shows_its_pyopencl_objects_and_outlives_the_queues_with_block(context, make_pool):
    with cl.CommandQueue(context) as queue:
        pool = make_pool(queue)
        assert (pool.queue, pool.context) == (queue, context)
        assert pool.alignment == queue.device.mem_base_addr_align // 8
    assert np.array_equal(pool.upload(VALUES).read(), VALUES)


def test_the_limits_can_be_read_but_not_set(make_pool):
    pool, default = make_pool(limit="1 MiB", host_limit=1000), make_pool()
    assert (pool.limit, pool.host_limit) == (1 << 20, 1000)
    assert default.limit == default.queue.device.global_mem_size and default.host_limit > 0
    for name in ("limit", "host_limit"):
        with pytest.raises(AttributeError):
            setattr(pool, name, 1)
