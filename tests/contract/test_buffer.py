"""A buffer holds any plain dtype, from and to any strides, and can be filled and resized."""

import weakref

import numpy as np
import pytest
from pyopencl import cltypes

import clmem

from ..conftest import change_traits
from ..launching import VALUES, N, built
from ..table import REAL, intercept

pytestmark = pytest.mark.oclgrind

RECORD = np.dtype([("id", "u1"), ("weight", "f4"), ("place", "i2", 3)])
PADDED = np.dtype([("id", "u1"), ("weight", "f8")], align=True)
NESTED = np.dtype([("inner", RECORD), ("flag", "?")])
PAIR = np.dtype([("a", "i4"), ("b", "i4")])
DTYPES = [
    *"? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16 >i4 >f8 S5 U3 V7 M8[s] m8[ms]".split(),  # noqa: SIM905
    cltypes.float3,
    cltypes.int4,
    RECORD,
    PADDED,
]
STRIDES = {
    "transposed": lambda array: array.T,
    "reversed": lambda array: array[::-1, ::-1],
    "stepped": lambda array: array[::2, 1::3],
    "one column": lambda array: array[:, 1],
}
# Short and long transfers take different routes.
ROWS = [6, 6000]


def patterned(count, dtype):
    data = np.random.default_rng(0).integers(0, 2, count * np.dtype(dtype).itemsize, np.uint8)
    return data.view(dtype)


def same(first, second):
    # Not byte by byte: the padding between a record's fields need not travel.
    return first.dtype == second.dtype and np.array_equal(first, second)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_dtype_makes_the_round_trip(pool, dtype):
    for count in (5, 140_000):
        array = patterned(count, dtype)
        with pool.upload(array) as x, pool.empty(count, dtype) as y:
            y.copy_from(x)
            result, out = y.read(), pool.host.empty(count, dtype)
            assert same(result, array)
            y.read_async(out).wait()
            x.write_async(out).wait()
            assert same(x.read(), array)
    assert not any(pool.zeros(5, dtype).read().tobytes())


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("strides", STRIDES)
def test_any_strides_go_up_and_come_down(pool, strides, rows):
    whole = np.arange(rows * 60, dtype=np.int32).reshape(rows, 60)
    source, landing = STRIDES[strides](whole), np.zeros_like(whole)
    x = pool.upload(source)
    assert x.read().flags.c_contiguous
    assert np.array_equal(x.read(), source)

    whole += 1
    x.write(source)
    out = STRIDES[strides](landing)
    assert x.read(out) is out
    assert np.array_equal(out, source)
    assert np.count_nonzero(landing) == source.size


@pytest.mark.parametrize("rows", ROWS)
def test_broadcast_read_only_and_unaligned_sources_work(pool, rows):
    broadcast = np.broadcast_to(np.arange(8.0), (rows, 8))
    unaligned = np.frombuffer(b"\0" + broadcast.tobytes(), np.float64, offset=1)
    for source in (broadcast, unaligned):
        assert np.array_equal(pool.upload(source).read(), source)


@pytest.mark.parametrize("value", [[[1, 2], [3, 4]], 2.5, np.float32(3), range(4)], ids=repr)
def test_upload_takes_what_numpy_takes(pool, value):
    result, expected = pool.upload(value).read(), np.asarray(value)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert np.array_equal(result, expected)


@pytest.mark.parametrize("shape", [0, (0, 3), (3, 0)], ids=str)
def test_size_zero_works_and_takes_no_memory(pool, shape):
    array = np.empty(shape, np.int32)
    with pool.upload(array) as x, pool.zeros(shape, np.int32) as y:
        x.write(array)
        x.fill(1)
        y.copy_from(x)
        x.write_async(array).wait()
        y.read_async(array).wait()
        pool.run(built(pool.context).copy, x.size, x, y).wait()
        assert (y.read().shape, y.nbytes, y[:].size) == (array.shape, 0, 0)
    assert pool.stats().driver_allocations == 0
    with pytest.raises(clmem.ReleasedError):
        x.read()


def test_a_buffer_describes_itself(pool, make_queue):
    queue = make_queue()
    with pool.empty([np.int64(10), 100], "f4", queue=queue) as x:
        assert (x.shape, x.dtype, x.size, x.nbytes) == ((10, 100), np.float32, 1000, 4000)
        assert (x.capacity_bytes, x.queue) == (4096, queue)
        assert repr(x) == "<clmem.Buffer (10, 100) of float32>"
    assert repr(x) == "<clmem.Buffer (10, 100) of float32, released>"
    assert pool.empty(1, "f4").queue is pool.queue


def test_a_bigger_block_does_not_change_the_results(pool):
    pool.upload(np.full(N, -1, np.int32)).release()
    with pool.zeros(N - 100, np.int32) as x:
        assert x.capacity_bytes == VALUES.nbytes
        assert np.array_equal(x.read(), np.zeros(N - 100))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("?", True),
        ("i1", -128),
        ("u8", 2**64 - 1),
        ("i4", 3.0),
        ("f2", 0.5),
        ("f4", np.nan),
        ("f8", -0.0),
        (">i4", 258),
        ("c16", 1 + 2j),
        ("S5", b"abc"),
        ("S200", b"long"),
        ("M8[s]", np.datetime64("2020-01-01")),
        (cltypes.int4, (1, 2, 3, 4)),
        (cltypes.float3, cltypes.make_float3(1, 2, 3)),
        (RECORD, (1, 2.5, (3, 4, 5))),
        (RECORD, (1, 0.1, 7)),
        (RECORD, np.array((1, 2.5, (3, 4, 5)), RECORD)[()]),
        (RECORD, 0),
        (NESTED, ((1, 2.5, [3, 4, 5]), True)),
        (NESTED, np.array(((1, 2.5, [3, 4, 5]), True), NESTED)),
        (NESTED, 0),
        ([("pairs", PAIR, 2)], ([(1, 2), (3, 4)],)),
        ([("pairs", PAIR, 2)], np.array(([(1, 2), (3, 4)],), [("pairs", PAIR, 2)])[()]),
        ([("grid", "f4", (2, 2))], ([[1, 2], [3, 4]],)),
        ([("ids", "u8", 2)], ([1, 2**64 - 1],)),
        ([("name", "S3"), ("age", "u1")], (b"ab", 3)),
        ([("when", "M8[ns]")], (np.datetime64("2020-01-01"),)),
        ([("place", cltypes.float2), ("id", "i4")], (cltypes.make_float2(1, 2.5), 3)),
        (cltypes.int4, cltypes.make_int4(1, 2, 3, 4)),
        (cltypes.float4, cltypes.make_int4(1, 2, 3, 4)),
        (cltypes.float4, 0),
        ("?", 1),
        ("S2", b"ab"),
        ("S4", b"ab\0\0"),
    ],
    ids=str,
)
def test_fill_sets_every_element_of_a_buffer_or_view_and_no_other(pool, dtype, value):
    expected = np.zeros(37, dtype)
    x = pool.upload(expected)
    for rows in (slice(3, 30), slice(None)):
        x[rows].fill(value)
        expected[rows] = value
        assert x.read().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (cltypes.int4, cltypes.make_float4(1.5, 2, 3, 4)),
        (PAIR, (1, 2.5)),
        (RECORD, (1, 2.5, (3, 4.5, 5))),
        (NESTED, ((1.5, 2.5, 3), True)),
        ("S2", b"abcd"),
        ("S2", "abcd"),
        ("S2", np.bytes_(b"abcd")),
        ("U2", "abcd"),
        ("?", 0.5),
    ],
    ids=str,
)
def test_fill_refuses_a_value_that_it_would_change(pool, dtype, value):
    x = pool.zeros(3, dtype)
    with pytest.raises(clmem.ArgumentError, match="is not one value of"):
        x.fill(value)
    assert not any(x.read().tobytes())


@pytest.mark.parametrize("dtype", ["u1", "i4", "c16"])
def test_a_fill_beyond_the_drivers_reach_is_done_without_it(make_pool, monkeypatch, dtype):
    reach, ends = 4096, []

    def watched(queue, memory, pattern, pattern_size, offset, size, *waits):
        ends.append(offset + size)
        real = REAL["clEnqueueFillBuffer"]
        return real(queue, memory, pattern, pattern_size, offset, size, *waits)

    change_traits(monkeypatch, fill_reach=reach)
    expected = np.zeros(50_001, dtype)
    spans = [slice(None), slice(3, 40_000), slice(5000, 5001), slice(-9, None), slice(1, 9)]
    with intercept(clEnqueueFillBuffer=watched):
        x = make_pool().zeros(expected.shape, dtype)
        for value, rows in enumerate(spans, 1):
            x[rows].fill(value)
            expected[rows] = value
            assert np.array_equal(x.read(), expected)
    # In check mode the contents start after a guard.
    assert 0 < max(ends) <= 2 * reach


def test_a_number_fills_every_component_of_a_vector(pool):
    x = pool.empty(3, cltypes.float4)
    x.fill(2)
    assert (x.read().view(np.float32) == 2).all()


@pytest.mark.parametrize("shift", [-3, 0, 3])
def test_a_copy_within_one_buffer_may_overlap(pool, shift):
    x, expected = pool.upload(VALUES), VALUES.copy()
    x[10 + shift : 110 + shift].copy_from(x[10:110])
    expected[10 + shift : 110 + shift] = VALUES[10:110]
    assert np.array_equal(x.read(), expected)


@pytest.mark.parametrize("shape", [0, 10, N, (4, N // 4), N + 1, (10, N)], ids=str)
def test_resize_keeps_the_leading_bytes(pool, shape):
    x = pool.upload(VALUES)
    x.resize(shape)
    assert (x.shape, x.dtype) == (np.empty(shape).shape, np.int32)
    assert np.array_equal(x.read().reshape(-1)[:N], VALUES[: x.size])
    assert pool.stats().requested_bytes == x.nbytes
    x.release()
    assert pool.stats().live_bytes == pool.stats().requested_bytes == 0


def test_outgrowing_a_block_at_least_doubles_it(pool):
    x, capacities = pool.empty(0, np.int32), set()
    for count in range(1, 300):
        x.resize(count)
        x[-1:].fill(count)
        capacities.add(x.capacity_bytes)
    assert np.array_equal(x.read(), np.arange(1, 300))
    ordered = np.array(sorted(capacities))
    assert (ordered[1:] >= 2 * ordered[:-1]).all()


def test_resize_grows_less_where_doubling_has_no_room(make_pool):
    x = make_pool(limit=2 * VALUES.nbytes + 400).upload(VALUES)
    x.resize(N + 100)
    assert np.array_equal(x[:N].read(), VALUES)


def test_a_resize_that_does_not_fit_changes_nothing(make_pool):
    x = make_pool(limit=2 * VALUES.nbytes).upload(VALUES)
    view = x[:4]
    with pytest.raises(clmem.OutOfMemoryError):
        x.resize(3 * N)
    assert np.array_equal(x.read(), VALUES)
    assert np.array_equal(view.read(), VALUES[:4])


@pytest.mark.parametrize("size", [N // 2, N, 4 * N])
@pytest.mark.parametrize("preserve", [True, False])
def test_a_resized_buffer_works_and_its_views_are_dead(pool, size, preserve):
    x = pool.upload(VALUES)
    view = x[:4]
    x.resize(size, preserve=preserve)
    pool.run(built(pool.context).set, size, x, 7)
    with pytest.raises(clmem.ReleasedError, match="resized"):
        view.fill(0)
    assert np.array_equal(x.read(), np.full(size, 7))


@pytest.mark.parametrize(
    "dtype", ["l", "q", "L", "Q", np.dtype("i4", metadata={"unit": "m"}), "i4"]
)
def test_of_equal_dtypes_a_buffer_keeps_the_one_that_it_was_given(pool, dtype):
    array = np.ones(3, dtype)
    result = pool.upload(array).read()
    assert (result.dtype.type, result.dtype.metadata) == (array.dtype.type, array.dtype.metadata)


def test_release_can_be_held_weakly(pool):
    buffer = pool.empty(4, np.int32)
    weakref.WeakMethod(buffer.release)()()
    assert buffer.capacity_bytes == 0
