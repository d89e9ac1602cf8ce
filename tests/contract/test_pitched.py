"""What pitched memory adds to the contract: rows that start at aligned addresses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clmem

NUMBER = """
kernel void number(global int *memory, int pitch) {
    size_t column = get_global_id(0), row = get_global_id(1);
    memory[row * (pitch / sizeof(int)) + column] = 100 * row + column;
}
"""


@pytest.mark.oclgrind
@pytest.mark.parametrize("shape", [(1, 1), (3, 129), (2, 512), (2, 3, 5), (0, 4), (4, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["u1", "f8", "S3"])
def test_rows_are_aligned_and_hold_whole_elements(pool, shape, dtype):
    memory = pool.pitched(shape, dtype)
    data = (np.arange(np.prod(shape)) % 251).reshape(shape).astype(dtype)
    spare = memory.pitch - shape[-1] * data.itemsize
    assert 0 <= spare < np.lcm(pool.alignment, data.itemsize)
    assert memory.pitch % pool.alignment == memory.pitch % data.itemsize == 0
    memory.write(data)
    assert_array_equal(memory.read(), data, strict=True)
    memory.fill(np.array(7).astype(dtype)[()])
    assert_array_equal(memory.read(), np.full(shape, 7).astype(dtype))


@pytest.mark.oclgrind
def test_a_kernel_finds_every_row_by_the_pitch(pool):
    memory = pool.pitched((2, 3, 5), np.int32)
    pool.run(pool.build(NUMBER).number, (5, 6), memory, memory.pitch)
    assert_array_equal(memory.read(), 100 * np.arange(6).reshape(2, 3, 1) + np.arange(5))


def test_large_pitched_memory_is_transferred_whole(pool):
    data = np.arange(1500 * 1001, dtype=np.int32).reshape(1500, 1001)
    memory = pool.pitched(data.shape, data.dtype)
    memory.write(data)
    assert_array_equal(memory.read(), data)


def test_padding_counts_and_blocks_are_shared_with_buffers(pool):
    with pool.pitched((8, 1), np.uint8):
        assert pool.stats().live_bytes == 8 * pool.alignment
    pool.empty(8 * pool.alignment, np.uint8)
    assert pool.stats().driver_allocations == 1


@pytest.mark.parametrize("shape", [(), 5, (2, 3, 4, 5)])
def test_other_ranks_are_refused(pool, shape):
    with pytest.raises(clmem.ArgumentError, match="rows, columns"):
        pool.pitched(shape, np.int32)
