"""Check mode also guards the memory that other code writes: lent and borrowed buffers."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clmem

from ..launching import built


@pytest.fixture
def pool(make_pool):
    return make_pool(check=True)


def ones(pool, size):
    return cla.to_device(pool.queue, np.ones(size, np.int32), allocator=pool)


@pytest.mark.parametrize("items", [1101, 1216])
def test_a_rounded_up_copy_kernel_is_reported(pool, items):
    x, y = ones(pool, 1100), ones(pool, 1100)
    pool.run(built(pool.context).copy, items, x.data, y.data)
    del x, y
    with pytest.raises(clmem.OutOfBoundsError, match="lent buffer .* byte offset 4400,"):
        pool.finish()


@pytest.mark.parametrize("size", [1, 1024, 1100])
def test_a_whole_buffer_copy_between_equal_sizes_is_no_overrun(pool, size):
    x, y = ones(pool, size), cla.empty(pool.queue, size, np.int32, allocator=pool)
    cl.enqueue_copy(pool.queue, y.data, x.data)
    assert y.get().sum() == size
    del x, y
    pool.finish()


@pytest.mark.parametrize("then", ["launch", "release"])
def test_an_overrun_inside_a_borrow_is_reported_as_such(pool, then):
    x, y, program = pool.zeros(1000, np.int32), pool.zeros(1000, np.int32), built(pool.context)
    with x.borrow() as array:
        pool.run(program.set, 1001, array.data, 1)
    del array
    with pytest.raises(clmem.OutOfBoundsError, match="^A borrowed .* offset 1000,") as caught:
        if then == "launch":
            pool.run(program.copy, 1000, x, y)
        else:
            x.release()
            pool.finish()
    assert "copy()" not in str(caught.value)
    pool.finish()


def test_a_buffer_is_guarded_afresh_once_an_overrun_in_its_borrow_is_reported(pool):
    x, program = pool.zeros(1000, np.int32), built(pool.context)
    with x.borrow() as array:
        pool.run(program.set, 1001, array.data, 1)
    del array
    with pytest.raises(clmem.OutOfBoundsError, match="^A borrowed"):
        pool.finish()
    pool.run(program.set, 1000, x, 2)
    with pytest.raises(clmem.OutOfBoundsError, match=r"^set\(\)"):
        pool.run(program.set, 1001, x, 3)


def test_a_lent_buffer_that_is_still_live_is_checked_at_close(pool):
    x = ones(pool, 1000)
    pool.run(built(pool.context).set, 1001, x.data, 1)
    with pytest.raises(clmem.OutOfBoundsError, match="lent buffer .* byte offset 4000,"):
        pool.close()
    with pytest.raises(clmem.ClosedError):
        pool(1)
