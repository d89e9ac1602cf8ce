"""Views: elements of a buffer, which share its memory, its order and its end."""

import gc
import math

import numpy as np
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..hazards import give_time
from ..launching import built
from ..support import SOURCE, open_gate

ROWS = np.arange(30, dtype=np.int32).reshape(10, 3)


@pytest.fixture
def step(pool):
    """The elements from one start that a kernel can take to the next."""
    return pool.alignment // 4


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    "rows",
    [np.s_[:], np.s_[3:], np.s_[-4:-1], np.s_[8:99], np.s_[7:2], np.s_[np.int64(1) : 5 : 1]],
    ids=str,
)
def test_slices_mean_what_they_do_in_numpy(pool, rows):
    buffer, expected = pool.upload(ROWS), ROWS.copy()
    view = buffer[rows]
    assert isinstance(view, clmem.Buffer)
    assert (view.shape, view.nbytes) == (ROWS[rows].shape, ROWS[rows].nbytes)
    assert_array_equal(view.read(), ROWS[rows])
    assert_array_equal(view[1:].read(), ROWS[rows][1:])
    view.write(-ROWS[rows])
    view[1:].fill(99)
    expected[rows] *= -1
    expected[rows][1:] = 99
    assert_array_equal(buffer.read(), expected)
    assert pool.stats().allocations == 1


VOLUME = np.arange(3 * 4 * 5 * 6 * 7, dtype=np.int16).reshape(3, 4, 5, 6, 7)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    "index",
    [
        (),
        ...,
        -1,
        np.s_[2, 1:3, 3:99],
        np.s_[..., 5],
        np.s_[1, ..., np.int8(-2), 2:4],
        np.s_[1:, 1:, 1:, 1:, 1:],
        np.s_[:, 1:3, :, 2],
        np.s_[2, 3, 4, 5, 6],
        np.s_[3:, 4:, 2],
    ],
    ids=str,
)
def test_indices_mean_what_they_do_in_numpy(pool, index):
    buffer, expected = pool.upload(VOLUME), VOLUME.copy()
    view = buffer[index]
    assert_array_equal(view.read(), VOLUME[index], strict=True)
    assert_array_equal(view.copy().read(), VOLUME[index], strict=True)
    for value in (7, -VOLUME[index], pool.upload(VOLUME + 1)[index]):
        buffer[index] = value
        expected[index] = value.read() if isinstance(value, clmem.Buffer) else value
        assert_array_equal(buffer.read(), expected)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        *[
            (index, "integers, slices")
            for index in (np.s_[::0], np.s_[::1.5], np.s_[1.5:], 1.0, "x", None)
        ],
        *[(index, "read") for index in ([0, 1], np.arange(2), True, np.True_, ROWS > 0)],
        (10, r"10 is outside axis 0 .*\(10, 3\)"),
        (np.s_[..., -4], "-4 is outside axis 1"),
        (np.s_[0, :, 0], "more axes"),
        (np.s_[..., 0, ...], "only one"),
    ],
)
def test_other_indices_are_refused(pool, index, message):
    with pytest.raises(clmem.ArgumentError, match=message) as refusal:
        pool.upload(ROWS)[index]
    assert isinstance(refusal.value, IndexError)


def test_an_assigned_array_is_broadcast_and_converted(pool):
    grid, expected = pool.zeros((4, 3), np.float32), np.zeros((4, 3), np.float32)
    for index, value in [
        (np.s_[1:], [1, 2, 3]),
        (np.s_[:2, 1:], np.array([[0.1], [0.2]])),
        (np.s_[3], np.ones((1, 1, 3), bool)),
        (np.s_[0, 0], np.array(5)),
    ]:
        grid[index] = expected[index] = value
    assert_array_equal(grid.read(), expected)


def test_long_integers_are_assigned_exactly(pool):
    buffer = pool.zeros(2, np.uint64)
    buffer[:] = [2**63 + 1, 1]
    assert buffer.read().tolist() == [2**63 + 1, 1]


def test_buffers_go_into_an_array_of_objects(pool):
    x, y = pool.upload(ROWS), pool.upload(ROWS)
    tiles = np.array([[x, y]], dtype=object)
    assert tiles.shape == (1, 2) and tiles[0, 0] is x and tiles[0, 1] is y


def test_records_are_assigned_one_by_one_or_as_a_list(pool):
    dtype = np.dtype("i4,u1,f8")
    grid, expected = pool.zeros((3, 2), dtype), np.zeros((3, 2), dtype)
    for index, value in [(np.s_[:, 1], (1, 2, 3.5)), (np.s_[1:, 0], [(4, 5, 6), (7, 8, 9)])]:
        grid[index] = expected[index] = value
    assert_array_equal(grid.read(), expected)
    assert grid[2, 0].item() == (7, 8, 9.0)


def test_a_large_strided_fill_takes_a_temporary_of_one_element(pool):
    grid, expected = pool.zeros((101, 100), np.int32), np.zeros((101, 100), np.int32)
    grid[1:, 1:] = expected[1:, 1:] = 7
    assert_array_equal(grid.read(), expected)
    assert pool.stats().peak_reserved_bytes <= grid.capacity_bytes + 64


@pytest.mark.oclgrind
def test_a_view_of_another_dtype_may_start_at_any_byte(pool):
    buffer, expected = pool.zeros(20, np.uint8), np.zeros(20, np.uint8)
    buffer[3:19].view(np.float64)[...] = expected[3:19].view(np.float64)[...] = 0.1
    assert_array_equal(buffer.read(), expected)
    assert_array_equal(buffer.view(("u2", 5)).read(), expected.view("u2").reshape(2, 5))


def test_reshape_gives_a_view_or_refuses(pool):
    buffer, expected = pool.upload(VOLUME), VOLUME.copy()
    for value, shape in enumerate([(12, 5, 2, 2, 7), (60, 28), (1, 60, 1, 28)]):
        buffer[..., 1:5, :].reshape(*shape).fill(value)
        expected[..., 1:5, :].reshape(*shape).fill(value)
        assert_array_equal(buffer.read(), expected)
    for shape in [(3, 4, -1), (-1,)]:
        with pytest.raises(clmem.ArgumentError, match=r"\.copy\(\)"):
            buffer[..., 1:5, :].reshape(shape)


STEPS = [
    np.s_[::-1],
    np.s_[::2],
    np.s_[1::3, ::-2],
    np.s_[::-1, ::-1, ::-1, ::-1, ::-1],
    np.s_[..., 5:0:-2],
    np.s_[:, 2, ::2, ::-3, 1::5],
    np.s_[:: 10**30, :: -(10**30)],
    np.s_[..., 2:4:-1],
]


@pytest.mark.oclgrind
@pytest.mark.parametrize("index", STEPS, ids=range(len(STEPS)))
def test_a_slice_of_any_step_does_all_that_a_view_can(pool, index):
    buffer, expected = pool.upload(VOLUME, np.int32), VOLUME.astype(np.int32)
    view, part = buffer[index], expected[index]
    out = np.empty(part.shape, np.int32)
    view.read_async(out).wait()
    for found in (out, view.read(), view.fetch().result(), view.copy().read()):
        assert_array_equal(found, part, strict=True)

    def borrowed():
        with view.borrow() as array:
            array.set(array.get() - 1) if array.size else None

    for change, values in [
        (lambda: view.write(-out), -out),
        (lambda: view.write_async(2 * out).wait(), 2 * out),
        (lambda: pool.run(built(pool.context).add, view.size, view, 3), 2 * out + 3),
        (borrowed, 2 * out + 2),
        (lambda: view.copy_from(view[::-1]), 2 * out[::-1] + 2),
        (lambda: view.fill(7), 7),
    ]:
        change()
        part[...] = values
        assert_array_equal(buffer.read(), expected)


@pytest.mark.parametrize("how", ["write", "fill", "copy_from"])
def test_a_step_that_spans_all_of_a_spilled_buffer_keeps_its_gaps(make_pool, how):
    pool, expected = make_pool(limit=7000, spill=True, check=False), np.arange(1001, dtype=np.int32)
    buffer, ones = pool.upload(expected), np.ones(501, np.int32)
    pool.empty(7000, np.uint8).release()
    assert_array_equal(buffer[::-2].read(), expected[::-2])
    getattr(buffer[::2], how)(
        {"write": ones, "fill": 1}[how] if how != "copy_from" else pool.upload(ones)
    )
    expected[::2] = 1
    assert_array_equal(buffer.read(), expected)


@pytest.mark.parametrize("shape", [(2, 8), (5, 3, 4), (3, 2, 3, 4)])
@pytest.mark.parametrize("skipped", [1, 7])
def test_views_may_end_at_their_block_s_last_byte(make_pool, shape, skipped):
    host = np.arange(math.prod(shape) + skipped, dtype=np.float32)
    pool = make_pool(limit=host.nbytes, check=False)
    buffer = pool.upload(host)
    assert buffer.capacity_bytes == host.nbytes
    for index in (np.s_[..., -1], (slice(1, None),) * len(shape)):
        expected = host[skipped:].reshape(shape)[index]
        copy = make_pool().empty_like(expected)
        copy.copy_from(buffer[skipped:].reshape(shape)[index])
        assert_array_equal(copy.read(), expected)


def test_a_tile_of_up_to_three_axes_is_transferred_with_no_temporary(make_pool):
    expected = np.zeros((6, 5, 8), np.int32)
    buffer = make_pool(limit=expected.nbytes, check=False).upload(expected)
    for number, index in enumerate(
        [np.s_[..., 7], np.s_[2, 1:, 3:], np.s_[1:, 1:, 1:], np.s_[1::2]]
    ):
        buffer[index] = expected[index] = np.full(expected[index].shape, number + 1)
        assert_array_equal(buffer[index].read(), expected[index])
    assert_array_equal(buffer.read(), expected)


@pytest.mark.parametrize("spare", [0, 300])
@pytest.mark.parametrize("spill", [False, True])
@pytest.mark.parametrize("index", [np.s_[1:, 1:, 1:, 1:], np.s_[::2], np.s_[::-1, ..., ::-2]])
def test_any_view_is_transferred_in_a_pool_that_is_full(make_pool, make_queue, index, spill, spare):
    expected = np.arange(5 * 3 * 4 * 4, dtype=np.int32).reshape(5, 3, 4, 4)
    pool = make_pool(make_queue(out_of_order=spill), limit=expected.nbytes + spare, spill=spill)
    buffer, out = pool.upload(expected), np.empty_like(expected[index], order="C")
    for write in (buffer[index].write, lambda array: buffer[index].write_async(array).wait()):
        expected[index] += 1000
        write(expected[index].copy())
        buffer[index].read_async(out).wait()
        assert_array_equal(out, expected[index])
        assert_array_equal(buffer[index].read(), expected[index])
    assert_array_equal(buffer.read(), expected)


def test_a_buffer_has_a_length_and_rows(pool):
    buffer = pool.upload(ROWS)
    assert (len(buffer), buffer.ndim, buffer[0].ndim, buffer[0, 0].ndim) == (10, 2, 1, 0)
    assert [row.read().tolist() for row in buffer] == ROWS.tolist()
    assert type(buffer[-1, 1:2].item()) is int and buffer[-1, 1].item() == 28


@pytest.mark.parametrize(
    "use",
    [
        np.sum,
        np.any,
        np.asarray,
        lambda x: np.array([x, x]),
        lambda x: ROWS + x,
        lambda x: x * ROWS,
        lambda x: np.int32(1) + x,
        lambda x: x == ROWS,
        lambda x: np.array_equal(ROWS, x),
        lambda x: ROWS.copy().__setitem__(..., x),
    ],
)
def test_numpy_is_told_to_read(pool, use):
    for memory in (pool.upload(ROWS), pool.upload(ROWS)[:], pool.pitched(ROWS.shape, np.int32)):
        with pytest.raises(TypeError, match=r"read\(\)"):
            use(memory)
        assert (np.shape(memory), np.size(memory), np.result_type(memory)) == ((10, 3), 30, "i4")


def test_buffers_are_made_like_any_array(pool, make_pool, make_queue):
    queue = make_queue()
    own, foreign = pool.upload(ROWS, queue=queue)[:, 1:], make_pool().upload(ROWS[:, 1:])
    others = [foreign, ROWS[:, 1:], cla.empty(queue, (10, 2), "i4"), pool.pitched((10, 2), "i4")]
    with pool.scope() as scope:
        for prototype in (own, *others):
            like = scope.empty_like(prototype)
            assert (type(like), like.shape, like.dtype) == (clmem.Buffer, (10, 2), np.int32)
            assert like.queue is (queue if prototype is own else pool.queue)
        zeros = scope.zeros_like(own, np.uint8, queue=pool.queue)
        assert_array_equal(zeros.read(), np.zeros((10, 2), np.uint8), strict=True)
        converted = scope.upload(ROWS.tolist(), dtype=np.float32)
        assert_array_equal(converted.read(), ROWS.astype(np.float32), strict=True)
    assert [each.capacity_bytes for each in (like, zeros, converted)] == [0, 0, 0]


@pytest.mark.oclgrind
@pytest.mark.parametrize(("target", "source"), [(0, 5), (1, 3), (3, 1), (2, 2)])
def test_views_of_one_buffer_copy_as_if_through_a_temporary(pool, target, source):
    buffer, expected = pool.upload(ROWS), ROWS.copy()
    buffer[target : target + 5].copy_from(buffer[source : source + 5])
    expected[target : target + 5] = ROWS[source : source + 5]
    assert_array_equal(buffer.read(), expected)


def test_a_view_keeps_its_parent_from_being_collected(pool):
    view = pool.upload(ROWS)[2:][1:]
    gc.collect()
    pool.zeros(ROWS.shape, np.int32)
    assert_array_equal(view.read(), ROWS[3:])
    del view
    assert pool.stats().live_bytes == 0


def test_releasing_a_view_ends_only_that_view(pool):
    buffer = pool.upload(ROWS)
    with buffer[2:] as view:
        inner = view[1:]
    with pytest.raises(clmem.ReleasedError):
        view[1:]
    assert_array_equal(inner.read(), ROWS[3:])
    assert_array_equal(buffer.read(), ROWS)


@pytest.mark.parametrize("ending", ["release", "shrink", "grow", "keep the shape"])
def test_a_view_dies_with_its_parents_release_or_resize(pool, ending):
    buffer, program = pool.upload(ROWS), pool.build(SOURCE)
    view = buffer[:5][:4]
    if ending == "release":
        buffer.release()
        buffer = pool.upload(ROWS)
    else:
        buffer.resize(({"shrink": 5, "grow": 1000}.get(ending, 10), 3))
    for use in (view.read, lambda: view.fill(0), lambda: pool.run(program.set, 1, view, 7)):
        with pytest.raises(clmem.ReleasedError, match="view"):
            use()
    assert_array_equal(buffer[:5].read(), ROWS[:5])


def test_a_view_cannot_be_resized(pool):
    with pytest.raises(clmem.ArgumentError, match="parent"):
        pool.upload(ROWS)[2:].resize((1, 3))


def test_views_are_ordered_as_their_whole_parent(pool, make_queue, make_gate):
    buffer, gate = pool.upload(ROWS), make_gate()
    out = pool.host.zeros((6, 3), np.int32)
    buffer[:6].fill(-1, wait_for=[gate])
    event = buffer[4:].read_async(out, queue=make_queue())
    give_time(event)
    open_gate(gate)
    event.wait()
    assert_array_equal(out, [[-1] * 3] * 2 + ROWS[6:].tolist())


@pytest.mark.oclgrind
def test_a_kernel_takes_disjoint_views_or_the_same_one_twice(pool, step):
    data, program = np.arange(3 * step, dtype=np.int32), pool.build(SOURCE)
    buffer = pool.upload(data)
    pool.run(program.copy, step, buffer[2 * step :], buffer[:step])
    pool.run(program.copy, step, buffer[step : 2 * step], buffer[step : 2 * step])
    assert_array_equal(buffer.read(), [*data[2 * step :], *data[step:]])


def test_a_view_may_be_dropped_while_its_kernel_is_pending(pool, step, make_gate):
    buffer, gate = pool.zeros(2 * step, np.int32), make_gate()
    pool.run(pool.build(SOURCE).set, step, buffer[step:], 1, wait_for=[gate])
    gc.collect()
    open_gate(gate)
    assert_array_equal(buffer.read(), np.repeat([0, 1], step))


@pytest.mark.parametrize("queue_count", [1, 2])
def test_thousands_of_launches_on_overlapping_views_held_together(
    pool, step, make_queue, queue_count
):
    # NVIDIA's driver crashes if each view holds a sub-buffer.
    random, add = np.random.default_rng(0), pool.build(SOURCE).add
    queues = [make_queue() for _ in range(queue_count)]
    buffer, expected = pool.zeros(32 * step, np.int32), np.zeros(32 * step, np.int32)
    held = []
    for launch in range(2000):
        start = step * int(random.integers(24))
        rows = slice(start, start + step * int(random.integers(1, 9)))
        held.append((buffer[rows], rows))
        view, rows = held[random.integers(len(held))]
        pool.run(add, view.size, view, launch, local_size=8, queue=queues[launch % queue_count])
        expected[rows] += launch
        if len(held) > 50:
            held.pop(random.integers(len(held)))[0].release()
    assert_array_equal(buffer.read(), expected)


@pytest.mark.oclgrind
@pytest.mark.parametrize("end", ["released", "parent released", "parent resized"])
def test_a_dead_view_cannot_be_entered(pool, end):
    buffer = pool.upload(ROWS)
    view = buffer[1:]
    if end == "parent resized":
        buffer.resize((1000, 3))
    else:
        (view if end == "released" else buffer).release()
    with pytest.raises(clmem.ReleasedError), view:
        pass
