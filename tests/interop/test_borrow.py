"""``buffer.borrow()`` shows a tracked buffer to other libraries, as one write on one queue."""

import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal
from pyopencl.elementwise import ElementwiseKernel

import clmem
from clmem.engine import Engine

from ..hazards import COUNT, DATA, NBYTES, contents, copy, fill, give_time, plain_builds, scribble
from ..hazards import plain_buffer as plain
from ..support import SOURCE, eventually, open_gate
from ..survival import must_not_wait_for, start

pytestmark = plain_builds

any_order = pytest.mark.parametrize("out_of_order", [False, True], ids=["in order", "out of order"])


@pytest.mark.oclgrind
def test_the_array_is_on_the_buffers_memory(pool):
    data = DATA[:60].reshape(6, 10)
    buffer = pool.upload(data)
    with buffer.borrow() as array:
        assert isinstance(array, cla.Array)
        assert (array.shape, array.dtype, array.queue) == (data.shape, data.dtype, pool.queue)
        assert_array_equal(array.get(), data)
        array.set(2 * data)
    assert_array_equal(buffer.read(), 2 * data)
    assert pool.stats().allocations == 1


def test_results_of_the_array_come_from_the_pool(pool):
    with pool.upload(DATA) as buffer, buffer.borrow() as array:
        doubled = array + array
        assert pool.active_blocks == 2
    assert_array_equal(doubled.get(), 2 * DATA)


@pytest.mark.oclgrind
def test_a_borrowed_view_covers_only_its_rows(pool):
    buffer = pool.upload(DATA[:10])
    with buffer[3:6].borrow() as array:
        assert_array_equal(array.get(), [3, 4, 5])
        array.set(np.zeros(3, np.int32))
    assert_array_equal(buffer.read(), [0, 1, 2, 0, 0, 0, 6, 7, 8, 9])


def test_a_buffer_of_size_zero_can_be_borrowed(pool):
    with pool.empty((0, 3), np.int32).borrow() as array:
        assert array.get().shape == (0, 3)


def test_borrowing_counts_as_writing_in_check_mode(make_pool):
    buffer = make_pool(check=True).empty(COUNT, np.int32)
    with buffer.borrow() as array:
        array.set(DATA)
    assert_array_equal(buffer.read(), DATA)


@any_order
def test_the_borrower_waits_for_earlier_commands(pool, make_queue, make_gate, out_of_order):
    queue, gate, target = make_queue(out_of_order), make_gate(), plain(pool.context)
    buffer = pool.upload(DATA)
    buffer.fill(3, wait_for=[gate])
    with buffer.borrow(queue) as array:
        assert array.queue == queue
        copied = copy(queue, target, array.data)
    give_time(copied)
    open_gate(gate)
    assert (contents(queue, target, [copied]) == 3).all()


@any_order
@pytest.mark.parametrize("raises", [False, True], ids=["ends", "raises"])
def test_later_commands_wait_for_the_borrower(pool, make_queue, make_gate, out_of_order, raises):
    queue, gate = make_queue(out_of_order), make_gate()
    buffer, target = pool.upload(DATA), pool.empty(COUNT, np.int32)
    try:
        with buffer.borrow(queue) as array:
            fill(queue, array.data, 3, [gate])
            if raises:
                raise KeyError
    except KeyError:
        pass
    target.copy_from(buffer)
    give_time(cl.enqueue_marker(pool.queue))
    open_gate(gate)
    assert (target.read() == 3).all()


@pytest.mark.oclgrind
def test_an_array_kept_longer_keeps_the_memory(pool):
    with pool.upload(DATA) as buffer, buffer.borrow() as array:
        pass
    scribble(pool, pool.queue)[1].wait()
    assert_array_equal(array.get(), DATA)
    del array
    assert pool.active_blocks == 0


def test_an_array_kept_longer_returns_as_a_lent_buffer_does(make_pool, make_queue, make_gate):
    pool, second, gate = make_pool(limit=NBYTES), make_queue(), make_gate()
    pool.add_queue(second)
    target = plain(pool.context)
    with pool.upload(DATA) as buffer, buffer.borrow() as array:
        pass
    pool.finish()
    copy(second, target, array.data, [gate])
    del array
    scribble(pool, pool.queue)
    open_gate(gate)
    assert_array_equal(contents(second, target), DATA)


def test_an_array_kept_longer_survives_a_resize_that_moves_its_buffer(pool):
    buffer = pool.upload(DATA)
    with buffer.borrow() as array:
        pass
    buffer.resize(4 * COUNT)
    scribble(pool, pool.queue)[1].wait()
    assert_array_equal(array.get(), DATA)
    assert_array_equal(buffer[:COUNT].read(), DATA)


def test_an_array_survives_its_pool(pool):
    with pool.upload(DATA).borrow() as array:
        pool.close()
    assert_array_equal(array.get(), DATA)


def test_a_released_buffer_cannot_be_borrowed(pool):
    buffer = pool.upload(DATA)
    buffer.release()
    with pytest.raises(clmem.ReleasedError), buffer.borrow():
        pass


def test_the_end_of_a_borrow_follows_the_arrays_events_on_another_queue(
    pool, make_queue, make_gate
):
    buffer, target = pool.upload(DATA), pool.empty(COUNT, np.int32)
    second, gate, result = make_queue(), make_gate(), np.empty_like(DATA)
    pool.finish()
    with buffer.borrow() as array:
        array.add_event(fill(second, array.data, 9, [gate]))
    target.copy_from(buffer)
    give_time(target.read_async(result))
    open_gate(gate)
    pool.finish()
    second.finish()
    assert (result == 9).all()


@pytest.mark.parametrize("size", [0, 8])
def test_a_borrow_that_loses_a_race_with_a_resize_is_refused(make_pool, monkeypatch, size):
    class Racing(Engine):
        def borrow(self, buffer, queue):
            buffer.resize(size)
            return super().borrow(buffer, queue)

    monkeypatch.setattr("clmem.pool.Engine", Racing)
    buffer = make_pool(check=False).zeros(64, np.float32)
    with pytest.raises(clmem.ArgumentError, match="resized"), buffer.borrow():
        pass


@pytest.mark.parametrize("spill", [False, True], ids=["refit", "spill"])
def test_a_buffer_can_move_again_once_its_loan_has_ended(make_pool, spill):
    pool = make_pool(limit=2 * NBYTES, spill=spill)
    buffer = pool.zeros(2 * COUNT, np.int32)
    buffer.resize(COUNT)
    buffer.write(DATA)
    room = 2 * NBYTES if spill else NBYTES
    with buffer.borrow() as array:
        mapping = array.map_to_host()
    for _ in ("array", "mapping"):
        with pytest.raises(clmem.OutOfMemoryError):
            pool.empty(room, np.uint8)
        array = None
    del mapping
    pool.queue.finish()
    assert pool.empty(room, np.uint8).nbytes == room
    assert_array_equal(buffer.read(), DATA)


def test_a_buffer_moves_only_after_the_commands_on_an_array_that_was_kept(
    make_pool, make_queue, make_gate
):
    pool, other, gate = make_pool(limit=NBYTES, spill=True), make_queue(), make_gate()
    buffer = pool.upload(DATA)
    with buffer.borrow(other) as array:
        pass
    pool.finish()
    cl.enqueue_fill_buffer(other, array.data, np.int32(7), 0, NBYTES, [gate])
    del array
    request = start(pool.empty, NBYTES, np.uint8)
    time.sleep(0.1)
    assert not request.done()
    open_gate(gate)
    request.result(60)
    assert set(buffer.read()) == {7}


def test_a_loan_that_has_ended_ties_its_block_to_no_other_queue(make_pool, make_queue, make_gate):
    pool, stuck, gate = make_pool(check=False), make_queue(), make_gate()
    pool.add_queue(stuck)
    buffer = pool.upload(DATA)
    with buffer.borrow():
        pass
    assert eventually(lambda: "borrowed" not in pool.report())
    cl.enqueue_barrier(stuck, wait_for=[gate])
    buffer.release()
    assert (pool.stats().pending_bytes, pool.stats().idle_bytes) == (0, NBYTES)


def test_a_stuck_queue_does_not_hold_up_a_buffer_whose_loan_is_ending(pool, make_queue, make_gate):
    stuck, gate, buffer = make_queue(), make_gate(), pool.upload(DATA)
    pool.add_queue(stuck)
    cl.enqueue_barrier(stuck, wait_for=[gate])
    with must_not_wait_for(gate):
        with buffer.borrow():
            pass
        pool.stats()
        buffer.fill(7)
        pool.finish()
        assert set(buffer.read()) == {7}


def test_a_strided_view_is_borrowed_with_no_gaps(pool):
    grid, expected = pool.zeros((5, 4), np.int32), np.zeros((5, 4), np.int32)
    with pytest.raises(KeyError), (column := grid[1:, 2]).borrow() as array:
        array += 3
        column.release()
        raise KeyError
    expected[1:, 2] = 3
    assert np.array_equal(grid.read(), expected)


GRID = DATA[:1024].reshape(4, 256)
VIEWS = {
    "whole": ...,
    "first row": 0,
    "later row": 2,
    "tile": np.s_[1:3, 5:9],
    "backwards": np.s_[::-1, ::-3],
}
any_view = pytest.mark.parametrize("index", VIEWS.values(), ids=VIEWS)


@any_view
def test_the_array_is_all_of_its_data(pool, index):
    with pool.upload(GRID)[index].borrow() as array:
        assert (array.offset, array.data.size) == (0, GRID[index].nbytes)
        assert_array_equal(contents(pool.queue, array.data), GRID[index].ravel())


@any_view
@pytest.mark.parametrize("queue", ["the same", "another", "out of order"])
def test_commands_inside_the_block_take_effect_in_call_order(pool, make_queue, index, queue):
    grid, expected, add = pool.upload(GRID), GRID.copy(), pool.build(SOURCE).add
    queue = None if queue == "the same" else make_queue(queue == "out of order")
    with grid[index].borrow(queue) as array:
        for step in range(3):
            array *= 2
            expected[index] *= 2
            add(grid.size, grid, step)
            expected += step
            assert_array_equal(array.get(), expected[index])
            array -= 1
            expected[index] -= 1
            assert_array_equal(grid.read(), expected)
        grid[2] = expected[2] = 7
    assert_array_equal(grid.read(), expected)


@pytest.mark.parametrize("index", [..., 2], ids=["in place", "temporary"])
def test_a_command_inside_the_block_waits_for_the_borrower(pool, make_queue, make_gate, index):
    grid, queue, gate, out = pool.upload(GRID), make_queue(), make_gate(), np.zeros_like(GRID)
    with grid[index].borrow(queue) as array:
        cl.enqueue_fill_buffer(queue, array.data, np.int32(3), 0, array.nbytes, [gate])
        give_time(read := grid.read_async(out))
        open_gate(gate)
        read.wait()
    assert (out[index] == 3).all()


def test_another_pool_and_a_spilled_parent_see_the_borrowers_writes(make_pool):
    pool, other = make_pool(limit=2 * NBYTES, spill=True), make_pool()
    buffer, target = pool.upload(DATA), other.empty(COUNT, np.int32)
    with buffer[1:3].borrow() as array:
        array += 10
        target.copy_from(buffer)
        pool.zeros(3 * COUNT // 2, np.int32).release()
        assert pool.stats().spilled_bytes >= NBYTES
        array += 10
        assert buffer.read()[:4].tolist() == [0, 21, 22, 3]
    assert target.read()[:4].tolist() == [0, 11, 12, 3]


@any_view
@pytest.mark.parametrize("second", [np.s_[1:3], np.s_[:, 6]], ids=["rows", "column"])
def test_arrays_that_overlap_undo_nothing_of_each_other(pool, index, second):
    grid, expected = pool.upload(GRID), GRID.copy()
    with grid[index].borrow() as outer:
        with grid[second].borrow() as inner:
            outer += 1000
            inner *= 2
            outer -= 1
        expected[index] += 1000
        expected[second] *= 2
        expected[index] -= 1
        assert_array_equal(outer.get(), expected[index])
    assert_array_equal(grid.read(), expected)


@pytest.mark.parametrize("first", [0, 1], ids=["outer first", "inner first"])
def test_each_command_sees_what_the_other_temporary_was_given_just_before(pool, first):
    add = ElementwiseKernel(pool.context, "int *y, int k", "y[i] += k")
    grid = pool.zeros((3, 3), np.int32)
    with grid[1].borrow() as row, grid[:, 1].borrow() as column:
        arrays = [row, column]
        add(arrays[first], 5)
        assert arrays[1 - first].get().tolist() == [0, 5, 0]
        add(arrays[first], 5)
        add(arrays[1 - first], 1)
    assert grid.read()[1, 1] == 11


@pytest.mark.parametrize("dtype", ["u1", "f8", "u1,u2", "S3"])
def test_only_the_elements_that_changed_are_copied_back(pool, dtype):
    values = np.arange(6 * np.dtype(dtype).itemsize, dtype="u1").view(dtype)
    buffer = pool.upload(values)
    with buffer.borrow() as kept:
        pass
    with buffer[1:].borrow() as array:
        array[:1].set(values[:1])
        # Nothing tells the block about this one.
        kept[2:3].set(values[5:])
    assert buffer.read().tobytes() == values[[0, 0, 5, 3, 4, 5]].tobytes()


@pytest.mark.parametrize("use", [lambda x: x.get(), lambda x: x + 1, lambda x: x[1:].fill(3)])
def test_a_temporary_that_is_kept_raises(pool, use):
    grid = pool.upload(GRID)
    with grid[2].borrow() as array:
        pass
    assert eventually(lambda: pool.active_blocks == 1)
    with pytest.raises(clmem.ReleasedError, match=r"temporary.*copy\(\) it"):
        use(array)


def test_a_resize_that_would_lose_the_borrowers_work_is_refused(pool):
    buffer = pool.upload(DATA)
    with buffer.borrow() as array:
        with pytest.raises(clmem.ArgumentError, match="move the memory"):
            buffer.resize(4 * COUNT)
        buffer.resize(COUNT)
        array += 1
    with buffer[1:].borrow() as array:
        with pytest.raises(clmem.ArgumentError, match="end a view"):
            buffer.resize(10)
        array += 1
    assert buffer.read().tolist() == [1, *DATA[1:] + 2]


def test_a_parent_that_is_released_inside_the_block_harms_no_next_owner(pool):
    buffer = pool.upload(DATA)
    with buffer[1:].borrow() as array:
        buffer.release()
        new = pool.upload(DATA)
        array += 1
    assert_array_equal(new.read(), DATA)
