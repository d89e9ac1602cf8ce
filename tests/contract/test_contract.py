"""The promises that buffers, views, pitched memory and images all keep."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..hazards import give_time
from ..kinds import DATA, SHAPE, kind_named
from ..support import eventually, has_ended, open_gate


@pytest.fixture(params=["buffer", "view", "tile", "pitched", "image"])
def kind(request, context):
    return kind_named(request.param, context.devices[0])


@pytest.fixture(params=["two queues", "out of order"])
def queues(request, make_queue):
    """Two places for commands that OpenCL would not order by itself."""
    if request.param == "two queues":
        return make_queue(), make_queue()
    return (make_queue(out_of_order=True),) * 2


def pinned(pool):
    return pool.host.zeros(SHAPE, np.int32)


@pytest.mark.oclgrind
def test_what_is_written_is_read_back_and_seen_by_kernels(pool, kind):
    handle, target = kind.filled(pool), pool.empty(SHAPE, np.int32)
    assert (handle.dtype, handle.size, handle.nbytes) == (DATA.dtype, DATA.size, DATA.nbytes)
    assert handle.capacity_bytes >= handle.nbytes
    assert_array_equal(handle.read(), DATA)
    kind.load(pool, handle, target)
    assert_array_equal(target.read(), DATA)
    kind.store(pool, clmem.In(-DATA), handle)
    assert_array_equal(handle.read(), -DATA)


@pytest.mark.oclgrind
def test_host_arrays_may_have_any_strides(pool, kind):
    handle, out = kind.make(pool), np.zeros(SHAPE, np.int32, order="F")
    handle.write(DATA[::-1])
    assert handle.read(out) is out
    assert_array_equal(out, DATA[::-1])


@pytest.mark.oclgrind
def test_asynchronous_transfers_keep_their_arrays(pool, kind):
    handle, out = kind.make(pool), np.zeros_like(DATA)
    handle.write_async(DATA + 1)
    handle.read_async(out).wait()
    assert_array_equal(out, DATA + 1)


def test_an_array_that_does_not_match_is_refused(pool, kind):
    handle = kind.filled(pool)
    for array in (DATA[1:].copy(), DATA.astype(np.float32), DATA.ravel().copy()):
        for transfer in (handle.write, handle.read, handle.write_async, handle.read_async):
            with pytest.raises(clmem.ArgumentError):
                transfer(array)
    assert_array_equal(handle.read(), DATA)


def test_the_host_array_is_free_when_write_returns(pool, kind, make_gate):
    handle, array, gate = kind.make(pool), DATA.copy(), make_gate()
    handle.write(array, wait_for=[gate])
    array[:] = 0
    open_gate(gate)
    assert_array_equal(handle.read(), DATA)


def test_calls_go_to_the_handles_own_queue(pool, kind, make_queue):
    queue = make_queue()
    handle = kind.make(pool, queue=queue)
    assert handle.queue == queue
    assert kind.store(pool, clmem.In(DATA), handle).command_queue == queue
    assert handle.read_async(pinned(pool)).command_queue == queue


@pytest.mark.parametrize("ending", ["release", "close", "scope"])
def test_a_dead_handle_raises(pool, kind, ending):
    if ending == "scope":
        with pool.scope() as scope:
            handle = kind.make(scope)
    else:
        handle = kind.filled(pool)
        (pool.close if ending == "close" else handle.release)()
    assert "released" in repr(handle)
    for transfer in (handle.write, handle.read, handle.write_async, handle.read_async):
        with pytest.raises(clmem.ReleasedError):
            transfer(DATA.copy())
    with pytest.raises(clmem.ClosedError if ending == "close" else clmem.ReleasedError):
        kind.store(pool, clmem.In(DATA), handle)
    handle.release()
    assert (handle.capacity_bytes, pool.stats().live_bytes) == (0, 0)


@pytest.mark.oclgrind
@pytest.mark.parametrize("releases", [True, False], ids=["released", "dropped"])
def test_a_loop_reuses_one_block(pool, kind, releases):
    for step in range(10):
        handle = kind.make(pool)
        handle.write(DATA + step)
        assert_array_equal(handle.read(), DATA + step)
        if releases:
            handle.release()
        else:
            del handle
    stats = pool.stats()
    assert (stats.allocations, stats.driver_allocations, stats.live_bytes) == (10, 1, 0)


def test_a_second_release_leaves_the_next_owner_alone(pool, kind):
    first = kind.make(pool)
    first.release()
    second = kind.filled(pool)
    first.release()
    del first
    kind.make(pool).write(-DATA)
    assert_array_equal(second.read(), DATA)


def test_a_reader_waits_for_the_writer(make_pool, kind, queues, make_gate):
    pool, gate = make_pool(queues[0], check=False), make_gate()
    handle, source, out = kind.filled(pool), pool.upload(-DATA), pinned(pool)
    kind.store(pool, source, handle, wait_for=[gate])
    event = handle.read_async(out, queue=queues[1])
    give_time(event)
    open_gate(gate)
    event.wait()
    assert_array_equal(out, -DATA)


def test_a_writer_waits_for_the_readers(make_pool, kind, queues, make_gate):
    pool, gate = make_pool(queues[0], check=False), make_gate()
    handle, target, zeros = kind.filled(pool), pool.empty(SHAPE, np.int32), pinned(pool)
    kind.load(pool, handle, target, wait_for=[gate])
    give_time(handle.write_async(zeros, queue=queues[1]))
    open_gate(gate)
    assert_array_equal(target.read(), DATA)
    assert not handle.read().any()


def test_the_next_owner_waits_for_a_pending_reader(make_pool, kind, queues, make_gate):
    probe = make_pool()
    kind.make(probe)
    # Room for one only, so the next owner gets the very block that is still to be read.
    pool, gate = make_pool(queues[0], limit=probe.stats().reserved_bytes), make_gate()
    out, zeros = pinned(pool), pinned(pool)
    with kind.filled(pool) as handle:
        event = handle.read_async(out, wait_for=[gate])
    assert not has_ended(event)
    successor = kind.make(pool, queue=queues[1])
    give_time(successor.write_async(zeros))
    open_gate(gate)
    event.wait()
    assert_array_equal(out, DATA)
    assert not successor.read().any()
    assert pool.stats().driver_allocations == 1


def test_trim_frees_a_busy_block_only_when_its_command_ends(pool, kind, make_gate):
    gate, out = make_gate(), pinned(pool)
    with kind.filled(pool) as handle:
        event = handle.read_async(out, wait_for=[gate])
    pool.trim()
    stats = pool.stats()
    assert stats.pending_bytes == stats.reserved_bytes >= DATA.nbytes
    open_gate(gate)
    event.wait()
    assert_array_equal(out, DATA)
    assert eventually(lambda: pool.stats().reserved_bytes == 0)


def test_the_limit_holds_and_idle_blocks_make_room(make_pool, kind):
    limit = 128 << 10
    pool, held = make_pool(limit=limit), []
    with pytest.raises(clmem.OutOfMemoryError):
        for _ in range(limit // DATA.nbytes + 1):
            held.append(kind.make(pool))
    held.clear()
    pool.empty(limit, np.uint8).release()
    assert_array_equal(kind.filled(pool).read(), DATA)
    assert pool.stats().peak_reserved_bytes <= limit


def test_another_pools_handle_is_refused(pool, make_pool, kind):
    with pytest.raises(clmem.ArgumentError, match="another pool"):
        kind.store(pool, clmem.In(DATA), kind.make(make_pool()))


def test_a_queue_of_the_wrong_type_allocates_nothing(pool, kind):
    with pytest.raises(clmem.ArgumentError, match="CommandQueue"):
        kind.make(pool, queue=pool.context)
    assert pool.stats().allocations == 0


def test_check_mode_refuses_to_read_what_nothing_wrote(make_pool, kind):
    pool = make_pool(check=True)
    kind.filled(pool).release()
    with pytest.raises(clmem.UninitializedError):
        kind.make(pool).read()
