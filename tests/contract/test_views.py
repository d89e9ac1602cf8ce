"""``buffer[a:b]``: rows of a buffer, which share its memory, its order and its end."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..hazards import give_time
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


@pytest.mark.parametrize("rows", [3, np.s_[::2], np.s_[::-1], np.s_[::0], np.s_[:, 1], np.s_[1.5:]])
def test_other_indices_are_refused(pool, rows):
    with pytest.raises(clmem.ArgumentError, match="first axis"):
        pool.upload(ROWS)[rows]


def test_a_buffer_with_no_axis_has_no_views(pool):
    with pytest.raises(clmem.ArgumentError, match="first axis"):
        pool.zeros((), np.int32)[:]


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


def test_a_kernel_takes_no_misaligned_or_overlapping_views(pool, step):
    buffer, program = pool.zeros(3 * step, np.int32), pool.build(SOURCE)
    with pytest.raises(clmem.ArgumentError, match=rf"byte 4 .*\({pool.alignment}\)"):
        pool.run(program.set, 1, buffer[1:], 1)
    for other in (buffer, buffer[: 2 * step], buffer[step : 2 * step], buffer[2 * step :]):
        with pytest.raises(clmem.ArgumentError, match="'x'.*overlap"):
            pool.run(program.copy, 1, other, buffer[step:])
    assert not buffer.read().any()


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
