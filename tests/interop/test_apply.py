"""``pool.apply`` takes buffers to any function of pyopencl arrays, and its arrays back."""

import collections
import copy
import gc
import pickle
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal
from pyopencl.elementwise import ElementwiseKernel

import clmem

from ..hazards import COUNT, DATA, NBYTES, fill, give_time, plain_builds, scribble
from ..support import SOURCE, eventually, open_gate

pytestmark = plain_builds

GRID = DATA[:1024].reshape(4, 256)
Pair = collections.namedtuple("Pair", "first second")


def test_a_reduction(pool):
    a, b = pool.upload(np.arange(100, dtype="f4")), pool.upload(np.full(100, 2, "f4"))
    result = pool.apply(cla.dot, a, b=b)
    assert (type(result), result.shape, result.item()) == (clmem.Buffer, (), 9900)


@pytest.mark.parametrize("index", [np.s_[0], np.s_[2], np.s_[:, 3], np.s_[1, ::-1]], ids=str)
def test_a_scan_which_ignores_offsets(pool, index):
    grid = pool.upload(GRID)
    assert_array_equal(pool.apply(cla.cumsum, grid[index]).read(), GRID[index].cumsum())
    assert_array_equal(grid.read(), GRID)


def test_an_elementwise_kernel_that_writes_its_argument(pool):
    add = ElementwiseKernel(pool.context, "int *y, int *x, int k", "y[i] += k * x[i]")
    grid, expected = pool.upload(GRID), GRID.copy()
    assert isinstance(pool.apply(add, grid[3], grid[1], 2), cl.Event)
    expected[3] += 2 * expected[1]
    assert_array_equal(grid.read(), expected)


def test_a_result_that_the_pool_lent_is_not_copied(pool):
    x = pool.upload(DATA)
    result = pool.apply(lambda array: array + 1, x)
    assert pool.stats().allocations == 2
    assert_array_equal(result.read(), DATA + 1)
    assert (result.pool, result.queue, pool.active_blocks) == (pool, pool.queue, 2)
    result.resize(2 * COUNT)
    assert_array_equal(result[:COUNT].read(), DATA + 1)
    del x, result
    assert eventually(lambda: pool.active_blocks == 0)


def test_nor_is_an_argument(pool):
    x = pool.upload(GRID)
    same, flat = pool.apply(lambda array: (array.__iadd__(1), array.ravel()), x)
    assert same is x and pool.stats().allocations == 1
    assert_array_equal(flat.read(), GRID.ravel() + 1)


RESULTS = {
    "slice": lambda array: (array + 1)[1:],
    "slice of the argument": lambda array: array[2],
    "transposed": lambda array: (array + 1).T,
    "empty": lambda array: (array + 1)[:0],
    "reshaped": lambda array: array.reshape(-1),
}


@pytest.mark.parametrize("index", [..., np.s_[1:], np.s_[:, ::2]], ids=str)
@pytest.mark.parametrize("kind", RESULTS)
def test_any_other_array_is_copied(pool, kind, index):
    result = pool.apply(RESULTS[kind], pool.upload(GRID)[index])
    scribble(pool, pool.queue)
    assert_array_equal(result.read(), RESULTS[kind](GRID[index]))


def test_so_is_one_of_another_allocator(pool):
    array = cla.to_device(pool.queue, DATA)
    result = pool.apply(lambda: array)
    array.fill(0)
    assert_array_equal(result.read(), DATA)


def test_and_one_that_the_function_keeps(pool):
    out = cla.empty(pool.queue, 4, np.int32, allocator=pool)
    results = [pool.apply(out.fill, value) for value in (1, 2, 3)]
    assert [result.read()[0] for result in results] == [1, 2, 3]


def test_containers_are_followed_both_ways_and_other_values_pass(pool):
    x, untouched = pool.upload(DATA), [1]

    def function(arrays, *, named, other):
        assert other is untouched and named["x"] is arrays[0] is arrays[1]
        joined = cla.concatenate(arrays, allocator=pool)
        return Pair([joined, "text"], collections.OrderedDict(again=joined))

    result = pool.apply(function, [x, x], named={"x": x}, other=untouched)
    assert type(result.second) is collections.OrderedDict
    assert result.first == [result.second["again"], "text"]
    assert_array_equal(result.first[0].read(), [*DATA, *DATA])


@pytest.mark.parametrize("out_of_order", [False, True], ids=["in order", "out of order"])
def test_a_result_comes_after_the_commands_that_fill_it(pool, make_queue, make_gate, out_of_order):
    queue, gate, out = make_queue(out_of_order), make_gate(), np.zeros_like(DATA)

    def function(given, array):
        assert array.queue is given
        result = cla.empty_like(array)
        fill(given, result.data, 5, [gate])
        return result

    result = pool.apply(function, queue, pool.upload(DATA))
    read = result.read_async(out, queue=pool.queue)
    give_time(read)
    open_gate(gate)
    read.wait()
    assert (out == 5).all()


def test_a_result_can_be_spilled(make_pool):
    pool = make_pool(limit=2 * NBYTES, spill=True)
    result = pool.apply(lambda array: array + 1, pool.upload(DATA))
    assert pool.zeros(2 * COUNT, np.int32).nbytes == 2 * NBYTES
    assert_array_equal(result.read(), DATA + 1)


def test_an_error_of_the_function_loses_nothing(pool):
    def function(array):
        array += 1
        raise KeyError

    x = pool.upload(DATA)
    with pytest.raises(KeyError):
        pool.apply(function, x[1:])
    assert x[:3].read().tolist() == [0, 2, 3]
    assert eventually(lambda: pool.active_blocks == 1)


def test_what_cannot_be_passed_is_named(pool, make_pool):
    with pytest.raises(clmem.ArgumentError, match="function first, not Buffer"):
        pool.apply(pool.zeros(4, "i4"), cla.sum)
    with pytest.raises(clmem.ArgumentError, match="another pool"):
        pool.apply(cla.sum, make_pool().zeros(4, "i4"))
    with pytest.raises(clmem.ArgumentError, match="Pitched"):
        pool.apply(cla.sum, pool.pitched((2, 2), "i4"))
    with pool.zeros(4, "i4") as released:
        pass
    with pytest.raises(clmem.ReleasedError, match="apply"):
        pool.apply(cla.sum, released)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: cla.sum(x),
        lambda x: cla.dot(x, x),
        lambda x: cla.cumsum(x),
        lambda x: x + x,
        lambda x: -x,
        lambda x: cla.to_device(x.queue, x),
        lambda x: cla.zeros(x.queue, 4, "i4") * x,
        lambda x: ElementwiseKernel(x.pool.context, "int *y", "y[i] = 1")(x),
        lambda x: cl.Program(x.pool.context, SOURCE).build().set(x.queue, (4,), None, x, DATA[0]),
        lambda x: cl.enqueue_fill_buffer(x.queue, x, DATA[0], 0, 4),
    ],
)
def test_a_buffer_that_is_given_straight_to_pyopencl_names_apply(pool, use):
    with pytest.raises((AttributeError, TypeError), match=r"pool\.apply"):
        use(pool.zeros(4, np.int32))


def test_a_buffer_has_its_pool_even_if_nothing_else_does(make_queue):
    view = clmem.Pool(make_queue()).upload(DATA)[1:]
    gc.collect()
    assert view.pool.apply(cla.max, view).item() == DATA[-1]
    pool = weakref.ref(view.pool)
    assert next(clmem.Pool(make_queue()).map(lambda x: x.pool.zeros_like(x), [DATA])).sum() == 0
    del view
    assert eventually(lambda: pool() is None)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_memory_is_made_on_the_device(pool, duplicate):
    memories = [pool.upload(GRID), pool.upload(GRID.T.copy().T)[::-1], pool.pitched((4, 256), "i4")]
    if pool.device.image_support:
        format = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)
        memories.append(pool.image((4, 64), format))
    for memory in memories:
        values = GRID.reshape(*memory.shape, *[4] * isinstance(memory, clmem.Image))
        memory.write(values)
        copied = duplicate(memory)
        memory.write(0 * values)
        assert isinstance(memory, type(copied))
        assert_array_equal(copied.read(), values)
    assert duplicate(pool.empty(3, np.int8)).shape == (3,)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_pool_program_or_kernel_is_the_same_object(pool, duplicate):
    for each in (pool, pool.build(SOURCE), pool.build(SOURCE).add):
        assert duplicate(each) is each


def test_a_deep_copy_keeps_shared_buffers_shared_and_pickle_still_refuses(pool):
    x = pool.upload(DATA)
    copied = copy.deepcopy({"a": x, "b": x, "pool": pool})
    assert copied["a"] is copied["b"] is not x and copied["a"].pool is copied["pool"]
    for each in (x, pool):
        with pytest.raises(clmem.ArgumentError, match="pickle"):
            pickle.dumps(each)


@pytest.mark.parametrize("count", [16, 16 * COUNT])
def test_a_step_of_map_may_return_arrays_even_one_that_it_keeps(pool, count):
    total = cla.zeros(pool.queue, count, np.int32, allocator=pool)

    def step(x):
        with x.borrow() as array:
            total.__iadd__(array)
            return {"total": total, "rest": (array * 2, cla.sum(array))}

    results = list(pool.map(step, [np.ones(count, np.int32)] * 6, depth=4))
    assert [set(result["total"]) for result in results] == [{n} for n in range(1, 7)]
    assert (set(results[-1]["rest"][0]), results[-1]["rest"][1]) == ({2}, count)
