"""Check mode names each planted bug, and raises no false alarm."""

import re
import sys

import numpy as np
import pyopencl as cl
import pytest
from pyopencl import cltypes

import clmem
from clmem.pool import engine_of

from ..launching import ARRANGEMENTS, VALUES, N, built, queue_pair
from ..support import makes_sub_buffers, open_gate
from ..survival import must_not_wait_for

BUGS = """
kernel void poke(global const int *x, global int *y, long at) { y[at] = x[0]; }
kernel void poke_byte(global uchar *y, long at) { y[at] = 0; }
kernel void poke_vector(global float4 *y, long at) { y[at].w = 0; }
kernel void bump(global float *y, long at) { y[at] += 1; }
kernel void mirror(global const float *x, global float *y, long at) { y[at] = x[at]; }
"""


def this_line():
    return re.escape(f"{__file__}:{sys._getframe(1).f_lineno}")


def guarded(pool, *offsets):
    has_front = makes_sub_buffers(pool) and engine_of(pool).traits.copies_images_to_offsets
    return [at for at in offsets if at >= 0 or has_front]


@pytest.fixture
def pool(make_pool):
    return make_pool(check=True)


@pytest.fixture
def bugs(context):
    return built(context, BUGS)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(
    ("size", "at", "side"),
    [
        pytest.param(N, N, "past the end", id="one past the end"),
        pytest.param(N, -1, "before the start", id="one before the start"),
        pytest.param(N, N + 63, "past the end", id="end of the guard"),
        pytest.param(N, -64, "before the start", id="start of the guard"),
        pytest.param(N + 1, N + 1, "past the end", id="start of the spare capacity"),
        pytest.param(N + 1, N + 200, "past the end", id="deep in the spare capacity"),
    ],
)
def test_a_stray_write_is_named(make_pool, make_queue, bugs, arrangement, size, at, side):
    first, second = queue_pair(make_queue, arrangement)
    pool = make_pool(first, check=True)
    if not guarded(pool, at):
        pytest.skip("This driver has no guard in front.")
    x = pool.upload(VALUES)
    y, line = pool.zeros(size, np.int32), this_line()
    message = rf"poke\(\): argument 2 'y' .* offset {at}, {side} .* {size} elements.*\n.*{line}\."
    with pytest.raises(clmem.OutOfBoundsError, match=message):
        pool.run(bugs.poke, 1, x, y, at, queue=second)
    # The next launch is not blamed for it.
    pool.run(bugs.poke, 1, x, y, size - 1)


@pytest.mark.parametrize("size", [1, 3, 255, 257, 1001])
def test_the_guard_starts_at_the_exact_last_byte(pool, bugs, size):
    y = pool.zeros(size, np.uint8)
    for at in (0, size - 1):
        pool.run(bugs.poke_byte, 1, y, at)
    for at in guarded(pool, -1, size, size + 255):
        with pytest.raises(clmem.OutOfBoundsError, match=f"offset {at},"):
            pool.run(bugs.poke_byte, 1, y, at)


@pytest.mark.parametrize("preserve", [True, False])
@pytest.mark.parametrize("sizes", [[501], [1023], [5001], [0, 7], [9, 5001, 1001]], ids=str)
def test_the_guards_follow_a_resize(pool, bugs, sizes, preserve):
    y = pool.zeros(1001, np.uint8)
    for size in sizes:
        y.resize(size, preserve=preserve)
    pool.run(bugs.poke_byte, 1, y, size - 1)
    for at in guarded(pool, -1, size):
        with pytest.raises(clmem.OutOfBoundsError, match=f"offset {at},.*\n.*test_check.py"):
            pool.run(bugs.poke_byte, 1, y, at)


def test_the_guard_follows_a_reused_bigger_block(pool, bugs):
    pool.zeros(4096, np.uint8).release()
    y = pool.zeros(3600, np.uint8)
    assert pool.stats().driver_allocations == 1
    with pytest.raises(clmem.OutOfBoundsError, match="offset 3600,"):
        pool.run(bugs.poke_byte, 1, y, 3600)


def test_offsets_count_elements_from_the_arguments_start(pool, bugs):
    with pytest.raises(clmem.OutOfBoundsError, match="offset 5,.* 5 elements of float4"):
        pool.run(bugs.poke_vector, 1, pool.zeros(5, cltypes.float4), 5)
    view = pool.zeros(pool.alignment + 10, np.uint8)[pool.alignment :]
    place = " of a view that starts at" if makes_sub_buffers(pool) else ", past the end"
    with pytest.raises(clmem.OutOfBoundsError, match=f"offset 10{place}"):
        pool.run(bugs.poke_byte, 1, view, 10)


def test_a_write_past_a_views_temporary_is_named_and_spares_the_parent(pool, bugs):
    grid = pool.upload(np.ones((4, 5), np.uint8))
    with pytest.raises(clmem.OutOfBoundsError, match="poke_byte.*'y'.*offset 4,.* 4 elements"):
        pool.run(bugs.poke_byte, 1, grid[:, 1], 4)
    assert grid.read().all()


def test_an_unwritten_parent_is_no_input_through_a_temporary(pool, bugs):
    with pytest.raises(clmem.UninitializedError, match="poke.*'x'"):
        pool.run(bugs.poke, 1, pool.empty((4, 5), np.int32)[:, 1], pool.zeros(1, np.int32), 0)


def test_writes_that_would_leave_a_plain_nan_unchanged_are_seen(pool, bugs):
    x, y = pool.zeros(5, np.float32), pool.zeros(5, np.float32)
    with pytest.raises(clmem.OutOfBoundsError, match="bump.*offset 5,"):
        pool.run(bugs.bump, 1, y, 5)
    with pytest.raises(clmem.OutOfBoundsError, match="mirror.*'y'.*offset 5,"):
        pool.run(bugs.mirror, 1, x, y, 5)


def test_a_global_size_that_is_too_large_is_named_for_a_host_array(pool):
    out = np.zeros(N - 1, np.int32)
    with pytest.raises(clmem.OutOfBoundsError, match=f"set.*'y'.*offset {N - 1},"):
        pool.run(built(pool.context).set, N, clmem.Out(out), 1)
    assert pool.stats().live_bytes == 0


def test_damage_by_a_launch_that_is_held_back_is_named_later(pool, bugs, make_gate):
    y, gate = pool.zeros(10, np.uint8), make_gate()
    pool.run(bugs.poke_byte, 1, y, 10, wait_for=[gate])
    open_gate(gate)
    with pytest.raises(clmem.OutOfBoundsError, match="poke_byte.*offset 10,"):
        pool.finish()


def test_a_held_back_overrun_is_blamed_on_its_own_kernel_once(pool, bugs, make_gate):
    y, z, gate = pool.zeros(10, np.float32), pool.zeros(10, np.float32), make_gate()
    pool.run(bugs.bump, 1, y, 10, wait_for=[gate])
    pool.run(bugs.mirror, 1, y, z, 0)
    open_gate(gate)
    with pytest.raises(clmem.OutOfBoundsError) as caught:
        pool.run(bugs.mirror, 1, y, z, 0)
    assert re.findall(r"(\w+)\(\): argument", str(caught.value)) == ["bump"]
    pool.run(bugs.mirror, 1, y, z, 0)
    pool.finish()


def test_run_returns_behind_a_gate_that_the_pool_was_not_told_of(pool, bugs, make_gate):
    y, gate = pool.zeros(10, np.float32), make_gate()
    pool.finish()
    cl.enqueue_barrier(pool.queue, wait_for=[gate])
    with must_not_wait_for(gate):
        pool.run(bugs.bump, 1, y, 0)
    open_gate(gate)
    assert y.read()[0] == 1


def test_a_resize_that_moves_a_buffer_keeps_its_line(pool, bugs):
    y, line = pool.zeros(10, np.uint8), this_line()
    y.resize(10_000)
    with pytest.raises(clmem.OutOfBoundsError, match=rf"allocated at {line}\."):
        pool.run(bugs.poke_byte, 1, y, 10_000)


READS = {
    r"read\(\)": lambda pool, x: x.read(),
    r"read_async\(\)": lambda pool, x: x.read_async(np.empty_like(VALUES)),
    r"copy_from\(\)": lambda pool, x: pool.empty(N, np.int32).copy_from(x),
    r"copy\(\): argument 1 'x'": lambda pool, x: pool.run(
        built(pool.context).copy, N, x, pool.empty(N, np.int32)
    ),
}


@pytest.mark.oclgrind
@pytest.mark.parametrize("subject", READS)
def test_a_read_of_stale_contents_is_named(pool, subject):
    pool.upload(VALUES).release()
    x, line = pool.empty(N, np.int32), this_line()
    with pytest.raises(clmem.UninitializedError, match=rf"{subject}.*\n.*{line}\."):
        READS[subject](pool, x)


@pytest.mark.oclgrind
@pytest.mark.parametrize("size", [N // 2, 4 * N])
def test_a_resize_that_adds_no_zeros_writes_nothing(pool, size):
    never_written, discarded = pool.empty(4 * N, np.int32), pool.upload(VALUES)
    never_written.resize(size)
    discarded.resize(size, preserve=False)
    for x in (never_written, discarded):
        with pytest.raises(clmem.UninitializedError):
            x.read()


@pytest.mark.oclgrind
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_partly_written_data_shows_as_nan(pool, dtype):
    pool.zeros(100, dtype).release()
    pool.host.zeros(100, dtype)
    x = pool.empty(100, dtype)
    x[:40].fill(1)
    assert np.isnan(x.read()).tolist() == [False] * 40 + [True] * 60
    assert np.isnan(pool.host.empty(100, dtype)).all()
    x.resize(50)
    for size in (60, 1000):
        x.resize(size)
        assert np.isnan(x.read()).tolist() == [False] * 40 + [True] * 10 + [False] * (size - 50)


@pytest.mark.oclgrind
def test_a_use_after_release_names_both_lines(pool):
    x, allocated = pool.upload(VALUES), this_line()
    view = x[:1]
    _, released = x.release(), this_line()
    for dead in (x, view):
        with pytest.raises(clmem.ReleasedError, match=rf"'y'.*\n.*{allocated} .*{released}\."):
            pool.run(built(pool.context).set, 1, dead, 0)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("variable", "check", "is_on"), [("1", None, True), ("0", None, False), ("1", False, False)]
)
def test_the_environment_decides_unless_the_pool_is_told(
    make_pool, monkeypatch, variable, check, is_on
):
    monkeypatch.setenv("CLMEM_CHECK", variable)
    x = make_pool(check=check).empty(1, np.int32)
    x.release()
    with pytest.raises(clmem.ReleasedError, match="released at" if is_on else "Set CLMEM_CHECK=1"):
        x.read()


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_correct_program_gets_the_same_results_and_statistics(make_pool, make_queue, arrangement):
    def work(check):
        first, second = queue_pair(make_queue, arrangement)
        pool, results = make_pool(first, check=check, limit="64KiB"), []
        program = built(pool.context)
        for size in (N, 1, 999, N, 0, 777):
            with pool.upload(VALUES[:size]) as x, pool.empty(size, np.int32) as y:
                pool.run(program.copy, size, x, y, queue=second, local_size=1)
                y.resize(size + 3)
                y[size:].fill(-1)
                pool.run(program.add, y.size, y, size, local_size=1)
                results.append(y.read().tolist())
            pool.finish()
        return results, pool.stats().requested_bytes, pool.stats().allocations

    assert work(check=True) == work(check=False)


def test_deferred_guards_may_be_added_and_taken_at_any_point_of_a_review(pool):
    """As by a signal handler, or by a finalizer that asks for statistics."""

    def intrude(frame, event, argument):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(points, 0):
            lent.release()
            pool.stats()
        return intrude if frame.f_code.co_name == "_take_finished" else None

    for skipped in range(40):
        points, outer = iter([0] * skipped + [1]), sys.gettrace()
        lent = pool(64)
        pool(64).release()
        sys.settrace(intrude)
        try:
            pool.finish()
        finally:
            sys.settrace(outer)
        lent.release()
    assert pool.stats().live_bytes == 0
