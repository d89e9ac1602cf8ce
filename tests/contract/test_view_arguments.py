"""A kernel takes any view: where it lies, or through a temporary."""

import random
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..conftest import change_traits
from ..hazards import give_time
from ..isolated import isolated
from ..launching import ARRANGEMENTS, built, let_overtake, queue_pair
from ..support import has_ended, makes_sub_buffers, open_gate
from ..survival import must_not_wait_for, together
from ..table import REAL, intercept, refuse
from ..watching import watch_calls

SOURCE = """
#define I get_global_id(0)
kernel void sum(global const int *a, global const int *b, global int *c) { c[I] = a[I] + b[I]; }
kernel void both(global int *a, global int *b) { a[I] += 1; b[I] += 10; }
"""
GRID = np.arange(8 * 256, dtype=np.int32).reshape(8, 256)
PARTS = {"tile": np.s_[2:5, 7:20], "column": np.s_[:, -1], "unaligned": np.s_[3, 1:], "one": (2, 3)}
each_part = pytest.mark.parametrize("part", PARTS.values(), ids=list(PARTS))


@pytest.mark.oclgrind
@each_part
def test_elements_that_the_kernel_leaves_alone_keep_their_values(pool, part):
    grid, expected = pool.upload(GRID), GRID.copy()
    pool.zeros_like(grid[part]).release()
    half = (grid[part].size + 1) // 2
    pool.run(built(pool.context).set, half, grid[part], -1)
    expected.flat[GRID[part].ravel()[:half]] = -1
    assert_array_equal(grid.read(), expected)
    assert pool.stats().requested_bytes == GRID.nbytes


@each_part
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_the_order_holds_and_the_host_does_not_wait(
    make_pool, make_queue, make_gate, arrangement, part
):
    first, second = queue_pair(make_queue, arrangement)
    pool, gate, program = make_pool(first, check=False), make_gate(), built(first.context)
    grid, out = pool.upload(GRID), np.empty_like(GRID)
    with must_not_wait_for(gate):
        grid.fill(5, wait_for=[gate])
        event = pool.run(program.add, grid[part].size, grid[part], 1, queue=second)
        # It would take the temporary's block, if that were free.
        pool.zeros_like(grid[part])
        grid.read_async(out)
        grid.fill(0, queue=second)
        let_overtake(first)
        assert not has_ended(event)
    open_gate(gate)
    pool.finish()
    expected = np.full_like(GRID, 5)
    expected[part] = 6
    assert_array_equal(out, expected)


def test_the_gates_hold_the_copy_in_and_the_event_covers_the_copy_back(pool, make_queue, make_gate):
    array, gate, other = cla.to_device(make_queue(), GRID.ravel()), make_gate(), make_queue()
    filled = cl.enqueue_fill_buffer(array.queue, array.data, np.int32(5), 0, 40, [gate])
    add = built(pool.context).add
    event = pool.run(add, 9, array[1:10], 1, queue=make_queue(True), wait_for=[filled])
    give_time(event)
    open_gate(gate)
    assert event.command_type == cl.command_type.COPY_BUFFER
    assert array.with_queue(other).get()[:11].tolist() == [5, *[6] * 9, 10]


def test_an_input_is_not_copied_back(pool, make_queue, make_gate):
    grid, y, gate = pool.upload(GRID), pool.empty(8, np.int32), make_gate()
    pool.run(built(pool.context).copy, 8, grid[:, 1], y, wait_for=[gate])
    with must_not_wait_for(gate):
        assert_array_equal(grid.read(queue=make_queue()), GRID)
    open_gate(gate)
    assert_array_equal(y.read(), GRID[:, 1])


@pytest.mark.oclgrind
@each_part
def test_identical_views_are_one_argument(pool, part):
    grid, expected, program = pool.upload(GRID), GRID.copy(), built(pool.context, SOURCE)
    view = grid[part]
    same = grid.reshape(-1).reshape(8, 256)[part].reshape(1, *view.shape, 1)
    pool.run(program.both, view.size, view, same)
    pool.run(program.sum, view.size, view, same, grid[part])
    expected[part] = 2 * (GRID[part] + 11)
    assert_array_equal(grid.read(), expected)


OVERLAPS = [
    (np.s_[:], np.s_[1:]),
    (np.s_[:2], np.s_[:3]),
    (np.s_[1:3], np.s_[2:4]),
    (np.s_[:, 3], np.s_[5]),
    (np.s_[:3, :3], np.s_[2:, 2:]),
    (np.s_[:, :], np.s_[7, 255]),
]


@pytest.mark.oclgrind
@pytest.mark.parametrize(("first", "second"), OVERLAPS, ids=str)
def test_views_that_overlap_may_only_be_read(pool, first, second):
    grid, size = pool.upload(GRID), min(GRID[first].size, GRID[second].size)
    for pair in ((grid[first], grid[second]), (grid[second], grid[first])):
        with pytest.raises(clmem.ArgumentError, match="'x'.*'y'.*overlap"):
            pool.run(built(pool.context).copy, 1, *pair)
    total = pool.empty(size, np.int32)
    pool.run(built(pool.context, SOURCE).sum, size, grid[first], grid[second], total)
    assert_array_equal(total.read(), GRID[first].ravel()[:size] + GRID[second].ravel()[:size])
    assert_array_equal(grid.read(), GRID)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("first", "second"),
    [(np.s_[:, 0], np.s_[:, 1]), (np.s_[1, :8], np.s_[:, 9]), (np.s_[0, :7], np.s_[0, 7:14])],
    ids=str,
)
def test_views_that_only_interleave_may_both_be_written(pool, first, second):
    grid, expected = pool.upload(GRID), GRID.copy()
    pool.run(built(pool.context, SOURCE).both, GRID[first].size, grid[first], grid[second])
    expected[first] += 1
    expected[second] += 10
    assert_array_equal(grid.read(), expected)


def test_a_borrowed_array_counts_as_a_view_of_its_buffer(pool):
    grid = pool.upload(GRID)
    with grid.borrow() as array, pytest.raises(clmem.ArgumentError, match="overlap"):
        pool.run(built(pool.context).copy, 1, array[1], grid[:, 0])


def test_aligned_views_take_no_temporary(pool):
    grid = pool.upload(GRID)
    pool.run(built(pool.context).add, 256, grid[0], 1)
    assert pool.stats().allocations == 1
    pool.run(built(pool.context).copy, 256, grid[2], grid[4:6].reshape(-1))
    assert pool.stats().allocations == (1 if makes_sub_buffers(pool) else 3)


def test_threads_that_share_a_view_lose_no_update(pool, make_queue):
    grid, add, interval = pool.upload(GRID), built(pool.context).add, sys.getswitchinterval()

    def work():
        queue = make_queue()
        for _ in range(200):
            pool.run(add, 8, grid[:, 3], 1, queue=queue)

    sys.setswitchinterval(1e-6)
    try:
        together(*[work] * 4)
    finally:
        sys.setswitchinterval(interval)
    assert_array_equal(grid[:, 3].read(), GRID[:, 3] + 800)


@pytest.mark.parametrize("refused", range(3), ids=["copy in", "kernel", "copy back"])
def test_a_shortage_in_the_driver_does_not_run_the_kernel_twice(make_pool, refused):
    pool, name, calls = make_pool(check=False), "clEnqueueNDRangeKernel", []
    grid, count = pool.upload(GRID), pool.zeros(8, np.int32)

    def copy(*arguments):
        calls.append(name)
        return refuse(name, arguments) if len(calls) == refused + 1 else REAL[name](*arguments)

    with intercept(**{name: copy}):
        pool.run(built(pool.context, SOURCE).both, 8, count, grid[:, 3])
    # A refused kernel has its temporary filled again.
    assert (len(calls), count.read().tolist()) == (4 + (refused == 1), [1] * 8)
    assert_array_equal(grid[:, 3].read(), GRID[:, 3] + 10)


@pytest.mark.parametrize("check", [False, True], ids=["unchecked", "checked"])
def test_a_driver_that_crashes_on_sub_buffers_gets_none(make_pool, monkeypatch, check):
    change_traits(monkeypatch, makes_sub_buffers=False)
    pool = make_pool(check=check)
    grid, array, program = pool.upload(GRID), cla.to_device(pool.queue, GRID), built(pool.context)
    with intercept(clCreateSubBuffer=lambda *arguments: pytest.fail("A sub-buffer was made.")):
        pool.run(program.add, GRID.size, grid, 1)
        pool.run(program.copy, 256, grid[2], array[4])
        if check:
            with pytest.raises(clmem.OutOfBoundsError, match="offset 256,"):
                pool.run(program.set, 257, grid[6], 0)
    assert_array_equal(array.get()[3:6], [GRID[3], GRID[2] + 1, GRID[5]])


@isolated
def test_many_launches_on_views_between_reads_of_their_parent():
    """With sub-buffers, this crashes PoCL 7 sooner or later."""
    pool, choices = clmem.Pool(check=False), random.Random(0)
    expected = np.zeros((256, pool.alignment // 4), np.int32)
    grid, add = pool.upload(expected), built(pool.context).add
    assert not (makes_sub_buffers(pool) and "PoCL 7" in pool.queue.device.platform.version)
    for _ in range(300):
        for row in choices.choices(range(1, 256), k=100):
            pool.run(add, 1, grid[row, :10], 1)
            expected[row, 0] += 1
        copies = [np.empty_like(expected) for _ in range(10)]
        for copy in copies:
            grid.read_async(copy)
        pool.finish()
        assert all(np.array_equal(copy, expected) for copy in copies)


def test_threads_build_the_kernel_for_views_once(make_pool, context):
    own = cl.Context(context.devices)
    grid = make_pool(cl.CommandQueue(own), check=False).upload(GRID)
    with watch_calls("clBuildProgram") as builds:
        together(*[grid[:, 3].copy] * 4)
    assert len(builds) == 1
