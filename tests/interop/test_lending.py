"""A pool stands in for pyopencl's own, wherever that takes an allocator."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal
from pyopencl.algorithm import ListOfListsBuilder, RadixSort
from pyopencl.scan import GenericScanKernel

import clmem

from ..hazards import COUNT, DATA, NBYTES, contents, fill, lend_data, plain_builds
from ..support import KiB, MiB, eventually

pytestmark = plain_builds


@pytest.mark.oclgrind
@pytest.mark.parametrize("nbytes", [0, 1, 1000, 4096, np.int32(77), np.uint64(5000), np.int8(0)])
def test_a_lent_buffer_is_a_pyopencl_buffer_of_the_size_asked_for(pool, nbytes):
    buffer = pool(nbytes)
    assert isinstance(buffer, cl.Buffer)
    assert buffer.size == buffer.get_info(cl.mem_info.SIZE) == nbytes
    assert type(buffer.size) is int
    assert buffer.context == pool.context
    assert buffer.int_ptr
    assert pool.active_bytes == nbytes
    del buffer
    assert (pool.active_bytes, pool.active_blocks) == (0, 0)


def test_a_smaller_request_on_a_reused_block_has_its_own_size(pool):
    pool(1024).release()
    pool.finish()
    assert pool(1000).size == 1000
    assert pool.stats().driver_allocations == 1


@pytest.mark.parametrize("nbytes", [-1, np.int64(-1), 1.5, None, "many", (4,)])
def test_a_size_that_is_no_byte_count_is_refused(pool, nbytes):
    with pytest.raises(clmem.ArgumentError):
        pool(nbytes)
    assert pool.stats().allocations == 0


def test_a_pool_is_truthy_even_when_empty(pool):
    assert pool


def test_running_out_is_caught_as_pyopencls_memory_error(make_pool):
    pool = make_pool(limit=MiB)
    held = pool(MiB)
    with pytest.raises(cl.MemoryError):
        cla.empty(pool.queue, KiB, np.uint8, allocator=pool)
    held.release()
    assert cla.empty(pool.queue, KiB, np.uint8, allocator=pool).base_data.size == KiB


@pytest.mark.oclgrind
def test_release_returns_the_block_once_however_often_it_is_called(pool):
    first = pool(NBYTES)
    first.release()
    assert pool.active_blocks == 0
    second = lend_data(pool)
    first.release()
    del first
    assert pool.active_blocks == 1
    assert pool(NBYTES).int_ptr != second.int_ptr
    assert_array_equal(contents(pool.queue, second), DATA)


def test_a_released_buffer_gives_no_sub_region(pool):
    buffer = pool(NBYTES)
    buffer.release()
    with pytest.raises(clmem.ReleasedError):
        buffer.get_sub_region(0, 4)


@pytest.mark.oclgrind
def test_slices_and_sub_regions_end_where_the_request_does(pool):
    buffer = pool(pool.alignment + 100)
    assert buffer[pool.alignment :].size == 100
    assert buffer[:-40].size == pool.alignment + 60
    with pytest.raises(clmem.ArgumentError, match="leaves the buffer"):
        buffer.get_sub_region(pool.alignment, 101)
    with pytest.raises(clmem.ArgumentError, match="no step"):
        buffer[::2]


def test_a_lent_buffer_outlives_its_pool(pool):
    buffer = lend_data(pool)
    pool.close()
    assert_array_equal(contents(pool.queue, buffer), DATA)
    buffer.release()
    with pytest.raises(clmem.ClosedError):
        pool(4)


def test_a_lent_buffer_keeps_its_pool_open(make_queue):
    queue = make_queue()
    x = cla.to_device(queue, DATA, allocator=clmem.Pool(queue))
    assert_array_equal((x + x).get(), 2 * DATA)
    x.allocator.close()


def test_arrays_and_their_results_come_from_the_pool(pool):
    x = cla.to_device(pool.queue, DATA, allocator=pool)
    results = [x + x, x.copy(), cla.zeros_like(x), cla.concatenate([x, x], allocator=pool)]
    assert pool.active_bytes == 6 * NBYTES
    for result, expected in zip(results, [2 * DATA, DATA, 0 * DATA, [*DATA, *DATA]], strict=True):
        assert_array_equal(result.get(), expected)


def test_an_array_of_size_zero_works(pool):
    x = cla.zeros(pool.queue, (0, 3), np.int32, allocator=pool)
    assert (x + x).get().shape == (0, 3)


def test_reductions_take_their_temporaries_from_the_pool(pool):
    x = cla.to_device(pool.queue, DATA, allocator=pool)
    assert cla.sum(x).get() == DATA.sum()
    assert pool.stats().allocations > 1
    assert pool.active_blocks == 1


def test_scans_take_their_temporaries_from_the_pool(pool):
    scan = GenericScanKernel(
        pool.context,
        np.int32,
        arguments="__global int *x",
        input_expr="x[i]",
        scan_expr="a + b",
        neutral="0",
        output_statement="x[i] = item;",
    )
    x = cla.to_device(pool.queue, DATA)
    scan(x, allocator=pool)
    assert_array_equal(x.get(), DATA.cumsum())
    assert pool.stats().allocations > 0
    assert pool.active_blocks == 0


def test_sorts_take_their_temporaries_from_the_pool(pool):
    sort = RadixSort(pool.context, "int *x", key_expr="x[i]", sort_arg_names=["x"])
    shuffled = np.random.default_rng(0).permutation(DATA)
    x = cla.to_device(pool.queue, shuffled)
    (result,), _ = sort(x, key_bits=COUNT.bit_length(), allocator=pool)
    assert_array_equal(result.get(), DATA)
    stats = pool.stats()
    assert stats.driver_allocations < stats.allocations


def test_a_list_of_lists_is_built_in_the_pool(pool):
    source = """
    void generate(LIST_ARG_DECL USER_ARG_DECL index_type i) {
        for (int j = 0; j < i % 4; ++j) APPEND_items(j);
    }
    """
    builder = ListOfListsBuilder(pool.context, [("items", np.int32)], source, arg_decls=[])
    result, _ = builder(pool.queue, 2000, allocator=pool)
    assert_array_equal(result["items"].lists.get(), [0, 0, 1, 0, 1, 2] * 500)
    assert pool.active_blocks >= 2


@pytest.mark.oclgrind
def test_memory_pools_counters_follow_the_buffers(pool):
    def counters():
        return pool.active_blocks, pool.held_blocks, pool.active_bytes, pool.managed_bytes

    assert counters() == (0, 0, 0, 0)
    first, second = pool.allocate(1000), pool.allocate(4096)
    assert counters() == (2, 0, 5096, 5120)
    first.release()
    assert counters() == (1, 1, 4096, 5120)
    del second
    assert counters() == (0, 2, 0, 5120)


def test_free_held_gives_back_only_the_returned_blocks(pool):
    kept = lend_data(pool)
    fill(pool.queue, pool(MiB), 1).wait()
    pool.free_held()
    assert pool.held_blocks == 0
    assert eventually(lambda: pool.managed_bytes == NBYTES)
    assert_array_equal(contents(pool.queue, kept), DATA)


def test_after_stop_holding_every_returned_block_goes_to_the_driver(pool):
    early = pool(NBYTES)
    pool(MiB).release()
    pool.stop_holding()
    assert pool.held_blocks == 0
    late = lend_data(pool)
    assert_array_equal(contents(pool.queue, late), DATA)
    del early, late
    assert pool.held_blocks == 0
    assert eventually(lambda: pool.managed_bytes == 0)


def test_many_dropped_mappings_cause_no_false_shortage(make_pool):
    pool = make_pool(limit=200 * 4 * KiB)
    arrays = (cla.empty(pool.queue, KiB, np.int32, allocator=pool) for _ in range(200))
    mappings = [array.map_to_host() for array in arrays]
    assert pool.stats().reserved_bytes == 200 * 4 * KiB
    del mappings
    pool.queue.finish()
    # PoCL can count a mapping for a moment after it is gone.
    assert eventually(lambda: pool.stats().live_bytes == 0)
    assert pool(200 * 4 * KiB).size == 200 * 4 * KiB
