"""No call makes up a value: not a truth, nor a comparison, nor another buffer's leftovers."""

import operator

import numpy as np
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..launching import built
from ..table import intercept

pytestmark = pytest.mark.oclgrind

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
MASKED = np.ma.masked_equal(np.int32([1, -9999, 3, 4]), -9999)


@pytest.mark.parametrize("shape", [(), 1, (1, 1)])
def test_one_element_has_no_truth_value_but_converts_to_a_number(pool, shape):
    element = pool.upload(np.full(shape, 2.5, np.float32))
    with pytest.raises(TypeError, match=r"item\(\)"):
        bool(element)
    assert (int(element), float(element)) == (2, 2.5)


def test_other_buffers_are_true_hashable_and_compared_by_identity(pool):
    x, flag = pool.zeros(2, np.int32), pool.zeros(1, np.int32)
    element = x[0]
    assert x and x[:0]
    assert x == x and x != x[:] and flag != flag[:] and element == element and element != x
    assert x not in (None, "x", ()) and flag in [x, flag] and element in {element, x[0]}
    with pytest.raises(TypeError, match="one element"):
        int(x)


@pytest.mark.parametrize("compare", COMPARISONS)
def test_values_are_not_compared(pool, compare):
    x = pool.zeros(2, np.int32)
    others = [0, 0.0, False, np.int32(0), np.False_, np.zeros(2), np.zeros(()), [0, 0], ((0,),)]
    for memory in (x, x[:1], x[0], pool.pitched((1, 2), np.int32)):
        for other in others:
            for pair in ((memory, other), (other, memory)):
                with pytest.raises(TypeError, match=r"item\(\)"):
                    compare(*pair)
    for other in (x[1], cla.to_device(pool.queue, np.zeros(2))):
        with pytest.raises(TypeError, match=r"item\(\)"):
            compare(x[0], other)


def test_what_a_kernel_leaves_of_an_output_is_zero(pool):
    pool.upload(np.full(1000, 666, np.int32)).release()
    out = np.ones(1000, np.int32)
    pool.run(built(pool.context).set, 990, clmem.Out(out), 5)
    assert out.tolist() == [5] * 990 + [0] * 10


@pytest.mark.parametrize("place", ["in its block", "in a new block", "spilled"])
def test_resize_adds_zeros(make_pool, place):
    pool, size = make_pool(limit=8000, spill=True), 1000 if place == "in a new block" else 110
    pool.upload(np.full(1000, 666, np.int32)).release()
    x = pool.upload(np.full(110, 7, np.int32))
    if place == "spilled":
        pool.empty(8000, np.uint8).release()
    x.resize(3)
    x.resize(size)
    assert x.read().tolist() == x.copy().read().tolist() == [7] * 3 + [0] * (size - 3)


def test_a_resize_that_cannot_add_its_zeros_is_undone(make_pool):
    x = make_pool(check=False).upload(np.arange(16))
    x.resize(3)
    with intercept(clEnqueueFillBuffer=lambda *arguments: -30), pytest.raises(clmem.DeviceError):
        x.resize(16)
    assert x.read().tolist() == [0, 1, 2]


def test_map_yields_a_host_array_as_it_was_returned(pool):
    note = np.zeros(1)

    def step(number, x):
        note[0] = number
        return x, note

    results = list(pool.map(step, [(number, np.ones(4)) for number in range(5)]))
    assert [seen[0] for _, seen in results] == list(range(5))


def test_map_refuses_absurd_nesting(pool):
    nested = 1
    for _ in range(100_000):
        nested = (nested,)
    for step, item in ((lambda x: 1, nested), (lambda x: nested, 1)):
        with pytest.raises(clmem.ArgumentError, match="nested"):
            list(pool.map(step, [item]))


def launch(pool, *arguments):
    pool.run(built(pool.context).add, 4, *arguments)


USES_OF_A_HOST_ARRAY = {
    "upload": lambda pool, x, array: pool.upload(array),
    "upload as another dtype": lambda pool, x, array: pool.upload(array, np.float32),
    "upload in a list": lambda pool, x, array: pool.upload([[array], [array]]),
    "upload of its elements": lambda pool, x, array: pool.upload(list(array)),
    "write": lambda pool, x, array: x.write(array),
    "write_async": lambda pool, x, array: x.write_async(array).wait(),
    "read": lambda pool, x, array: x.read(array),
    "read_async": lambda pool, x, array: x.read_async(array).wait(),
    "assignment": lambda pool, x, array: x.__setitem__(..., array),
    "fill": lambda pool, x, array: x.fill(array[1:2].reshape(())),
    "host.copy": lambda pool, x, array: pool.host.copy(array),
    "map": lambda pool, x, array: list(pool.map(lambda y: y, [array])),
    "In": lambda pool, x, array: launch(pool, clmem.In(array), 1),
    "Out": lambda pool, x, array: launch(pool, clmem.Out(array), 1),
    "InOut": lambda pool, x, array: launch(pool, clmem.InOut(array), 1),
    "a scalar": lambda pool, x, array: launch(pool, x, array[1:2].reshape(())),
}


@pytest.mark.parametrize("name", USES_OF_A_HOST_ARRAY)
def test_masked_elements_are_refused(pool, name):
    x, use = pool.zeros(4, np.int32), USES_OF_A_HOST_ARRAY[name]
    with pytest.raises(clmem.ArgumentError, match=r"mask.*filled"):
        use(pool, x, MASKED.copy())
    assert not x.read().any()
    use(pool, x, np.ma.masked_equal(MASKED.data.copy(), 0))


def test_a_masked_field_is_refused_but_a_masked_prototype_is_not(pool):
    records = np.ma.array(np.zeros(2, "i4,f4"), mask=[(0, 0), (0, 1)])
    with pytest.raises(clmem.ArgumentError, match="mask"):
        pool.upload(records)
    assert_array_equal(pool.zeros_like(MASKED).read(), np.zeros(4, np.int32), strict=True)


def test_a_pyopencl_array_must_be_in_c_order(pool):
    host = np.arange(6, dtype=np.int32).reshape(2, 3)
    array, y = cla.to_device(pool.queue, host.T), pool.empty(host.shape, np.int32)
    with pytest.raises(clmem.ArgumentError, match=r"copy_from.*\.T"):
        pool.run(built(pool.context).copy, 6, array, y)
    pool.run(built(pool.context).copy, 6, array.T, y)
    assert_array_equal(y.read(), host)
