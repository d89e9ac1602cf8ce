"""Pinned arrays: carved from few chunks, and reissued only when nothing can touch them."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..launching import VALUES, N, address
from ..support import KiB, MiB, eventually, has_ended, open_gate
from ..table import REAL, intercept
from ..watching import watch_chunks

VIEWS = {
    "slice": lambda array: array[10:20],
    "slice of a slice": lambda array: array[1:][::2].view(np.uint32),
    "reshaped": lambda array: array.reshape(2, -1).T,
    "memoryview": memoryview,
    "frombuffer": lambda array: np.frombuffer(array.data, np.uint8),
    "as_strided": lambda array: np.lib.stride_tricks.as_strided(array, (4,), (8,)),
}


def overwrite_what_is_free(host):
    arrays = [host.empty(N, np.int32) for _ in range(8)]
    for array in arrays:
        array.fill(-1)
    return arrays


@pytest.fixture(params=["same pool", "another pool", "another context"])
def carrier(request, pool, make_pool, gates):
    """A pool that transfers `pool`'s arrays, and a gate in its context."""
    if request.param == "another pool":
        pool = make_pool()
    elif request.param == "another context":
        context = cl.Context([pool.queue.device])
        pool = make_pool(cl.CommandQueue(context))
    gates.append(cl.UserEvent(pool.context))
    return pool, gates[-1]


@pytest.mark.oclgrind
@pytest.mark.parametrize("shape", [(), 0, (3, 0), 7, (5, 3)], ids=str)
def test_host_arrays_are_plain_numpy_arrays(pool, shape):
    pool.host.empty(shape, np.float32).fill(1)
    array, source = pool.host.zeros(shape, np.float32), np.ones(shape, np.int16).T
    assert type(array) is np.ndarray
    assert array.flags.c_contiguous and array.flags.writeable and array.flags.aligned
    assert np.array_equal(array, np.zeros(shape))
    copy = pool.host.copy(source)
    assert copy.flags.c_contiguous and copy.dtype == np.int16
    assert np.array_equal(copy, source)


@pytest.mark.oclgrind
@pytest.mark.parametrize("view", VIEWS)
def test_memory_returns_only_with_the_last_view(pool, view):
    array = pool.host.copy(VALUES)
    survivor, place = VIEWS[view](array), address(array)
    del array
    overwrite_what_is_free(pool.host)
    assert np.array_equal(survivor, VIEWS[view](VALUES))
    assert pool.host.stats().live_bytes == VALUES.nbytes
    del survivor
    assert pool.host.stats().live_bytes == 0
    assert address(pool.host.empty(N, np.int32)) == place


@pytest.mark.parametrize("rows", [slice(None), slice(100, 200)], ids=["whole", "part"])
def test_a_pending_uploads_source_is_not_reissued(pool, carrier, rows):
    other, gate = carrier
    x = other.empty(N, np.int32)[rows]
    x.write_async(pool.host.copy(VALUES)[rows], wait_for=[gate])
    overwrite_what_is_free(pool.host)
    assert pool.host.stats().pending_bytes == VALUES.nbytes
    open_gate(gate)
    assert eventually(lambda: pool.host.stats().pending_bytes == 0)
    assert np.array_equal(x.read(), VALUES[rows])


def test_a_pending_downloads_target_is_not_reissued(pool, carrier):
    other, gate = carrier
    other.upload(VALUES).read_async(pool.host.empty(N, np.int32), wait_for=[gate])
    newcomers = overwrite_what_is_free(pool.host)
    open_gate(gate)
    other.finish()
    assert all((array == -1).all() for array in newcomers)
    assert pool.host.stats().pending_bytes == 0


def test_an_array_is_pending_until_the_last_of_its_transfers_ends(pool, make_queue, make_gate):
    array, x = pool.host.copy(VALUES), pool.empty(N, np.int32, queue=make_queue())
    x.write_async(array, wait_for=[make_gate()])
    for _ in range(5):
        pool.empty(N, np.int32).write_async(array)
        pool.queue.finish()
        pool.stats()
    del array
    assert pool.host.stats().pending_bytes == VALUES.nbytes


def test_a_transfer_outlives_the_pool_that_pinned_its_array(pool, make_pool, make_gate):
    x, gate = pool.empty(N, np.int32), make_gate()
    with make_pool() as owner:
        x.write_async(owner.host.copy(VALUES), wait_for=[gate])
    overwrite_what_is_free(pool.host)
    open_gate(gate)
    assert np.array_equal(x.read(), VALUES)


@pytest.mark.parametrize("call", ["write_async", "read_async"])
@pytest.mark.parametrize("memory", ["ordinary", "pinned"])
def test_dropping_an_async_event_does_not_block(pool, make_gate, call, memory):
    x, gate = pool.upload(VALUES), make_gate()
    array = (pool.host if memory == "pinned" else np).zeros(N, np.int32)
    event = getattr(x, call)(array, wait_for=[gate])
    assert isinstance(event, cl.Event) and not has_ended(event)
    del event
    open_gate(gate)
    pool.finish()
    assert np.array_equal(x.read(), array)
    assert array.any() == (call == "read_async")


def test_10000_small_arrays_take_few_chunks_and_trim_gives_all_back(pool):
    arrays = [pool.host.empty(1 + number % 2000, np.int32) for number in range(10_000)]
    for number, array in enumerate(arrays):
        array.fill(number)
    assert all(array[0] == array[-1] == number for number, array in enumerate(arrays))
    assert pool.host.stats().driver_allocations <= 16
    assert pool.host.stats().requested_bytes == sum(array.nbytes for array in arrays)
    del arrays, array
    pool.host.trim()
    stats = pool.host.stats()
    assert (stats.reserved_bytes, stats.driver_releases) == (0, stats.driver_allocations)
    assert pool.stats().allocations == 0


@pytest.mark.oclgrind
def test_neighbours_merge_into_room_for_a_big_array(pool):
    arrays = [pool.host.empty(16 * KiB, np.uint8) for _ in range(64)]
    whole = pool.host.stats().reserved_bytes
    del arrays[::2]
    del arrays
    assert pool.host.empty(whole, np.uint8).nbytes == whole
    assert pool.host.stats().driver_allocations == 1


def test_trim_spares_live_arrays_and_follows_up_on_busy_ones(pool, make_gate):
    array, gate = pool.host.copy(VALUES), make_gate()
    pool.host.trim()
    x = pool.empty(N, np.int32)
    x.write_async(array, wait_for=[gate])
    del array
    pool.host.trim()
    assert pool.host.stats().reserved_bytes > 0
    open_gate(gate)
    assert eventually(lambda: pool.host.stats().reserved_bytes == 0)
    assert np.array_equal(x.read(), VALUES)


@pytest.mark.oclgrind
def test_arrays_stay_valid_after_close_and_their_chunk_goes_with_them(staged, pool, make_pool):
    with watch_chunks() as chunks:
        with make_pool() as owner:
            array = owner.host.copy(VALUES)
        (chunk,) = chunks.held
        array += 1
        assert np.array_equal(pool.upload(array).read(), VALUES + 1)
        assert chunk in chunks.held
        del array
        assert chunk not in chunks.held


@pytest.mark.oclgrind
def test_the_limit_holds_and_can_be_filled(make_pool):
    host = make_pool(host_limit="1MiB").host
    arrays = [host.empty(64 * KiB, np.uint8) for _ in range(16)]
    with pytest.raises(clmem.OutOfMemoryError, match="host_limit") as caught:
        host.empty(1, np.uint8)
    assert (caught.value.requested, caught.value.limit) == (1, MiB)
    del arrays
    assert host.empty(MiB, np.uint8).nbytes == host.stats().peak_reserved_bytes == MiB


@pytest.mark.oclgrind
def test_a_host_hook_makes_room_until_it_is_removed(make_pool):
    pool = make_pool(host_limit="1MiB")
    cache, shortfalls = [pool.host.empty(256 * KiB, np.uint8) for _ in range(4)], []
    pool.on_pressure(pytest.fail)
    hook = pool.host.on_pressure(lambda nbytes: (shortfalls.append(nbytes), cache.pop()))
    array = pool.host.empty(512 * KiB, np.uint8)
    assert shortfalls == [512 * KiB, 256 * KiB]
    hook.remove()
    with pytest.raises(clmem.OutOfMemoryError):
        pool.host.copy(array)


def test_any_thread_allocates_and_any_other_drops(pool):
    shared = [(0, pool.host.zeros(1, np.int32)) for _ in range(8)]

    def trade(number):
        array = pool.host.empty(1 + number * 37 % 5000, np.int32)
        array.fill(number)
        shared.append((number, array))
        number, array = shared.pop(0)
        return (array == number).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(trade, range(2000)))
    shared.clear()
    assert pool.host.stats().live_bytes == 0


def test_the_limit_holds_if_a_finalizer_allocates_during_pinning(staged, make_pool):
    pool, arrays, calls = make_pool(host_limit=MiB), [], itertools.count()

    def intrude(*arguments):
        if next(calls) == 0:
            arrays.append(pool.host.empty(MiB, np.uint8))
        return REAL["clEnqueueMapBuffer"](*arguments)

    with intercept(clEnqueueMapBuffer=intrude), pytest.raises(clmem.OutOfMemoryError):
        pool.host.empty(MiB, np.uint8)
    assert pool.host.stats().peak_reserved_bytes == arrays[0].nbytes == MiB
