"""A kernel is callable, with the arguments, the options and the promises of `run`."""

import gc

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import clmem

from ..conftest import change_traits
from ..launching import ARRANGEMENTS, VALUES, N, built, queue_pair
from ..support import SOURCE, books_of, eventually, open_gate, run_program
from ..survival import must_not_wait_for
from ..table import REAL, intercept
from ..timelines import Timeline
from .test_callbacks import foreign_buffer

SLOW = """
kernel void slow(global const int *x, global int *y, int rounds) {
    volatile int spent = 0;
    while (spent < rounds) spent++;
    for (int i = 0; i < 1024; i++) y[i] = x[i];
}
"""
# Some milliseconds on any device.
ROUNDS = 2_000_000


@pytest.fixture(autouse=True)
def _spare_events(monkeypatch):
    """PoCL gives every command an event on account of failures, and none fails here."""
    change_traits(monkeypatch, failure_breaks_order=False)


@pytest.fixture
def events():
    """Whether each launch that the driver is given asks for an event."""
    asked = []

    def launch(*arguments):
        asked.append(bool(arguments[-1]))
        return REAL["clEnqueueNDRangeKernel"](*arguments)

    gc.collect()  # An earlier test's user event would count.
    with intercept(clEnqueueNDRangeKernel=launch):
        yield asked


@pytest.mark.oclgrind
def test_a_call_launches_and_returns_nothing(pool):
    x = pool.upload(VALUES)
    assert pool.build(SOURCE).add(N, x, 2) is None
    assert np.array_equal(x.read(), VALUES + 2)


def test_it_takes_the_options_of_run(pool, make_queue, make_gate):
    x, gate, add = pool.zeros(N, np.int32), make_gate(), built(pool.context).add
    with must_not_wait_for(gate):
        add(
            5, x, 1, local_size=4, global_offset=2, round_up=True, queue=make_queue(),
            wait_for=[gate],
        )  # fmt: skip
    open_gate(gate)
    assert np.flatnonzero(x.read()).tolist() == list(range(2, 10))
    add(0, x, 1)
    assert x.read().sum() == 8


def test_it_runs_in_its_buffers_pool(make_pool):
    builder, other = make_pool(), make_pool()
    copy, y = builder.build(SOURCE).copy, other.empty(N, np.int32)
    copy(N, clmem.In(VALUES), y)
    assert np.array_equal(y.read(), VALUES)
    assert (builder.stats().allocations, other.stats().allocations) == (0, 2)
    message = "argument 2 'y' belongs to another pool.*first buffer"
    with pytest.raises(clmem.ArgumentError, match=message):
        copy(N, y, builder.empty(N, np.int32))


def test_lent_memory_counts_as_its_pool_s(pool):
    array = pyopencl.array.to_device(pool.queue, VALUES, allocator=pool)
    for memory in (array, array.data):
        built(pool.context).add(N, memory, 1)  # The pool that built it is closed.
    assert np.array_equal(array.get(), VALUES + 2)


def test_with_no_buffer_it_runs_in_the_pool_that_built_it(pool, make_queue):
    copy, out = pool.build(SOURCE).copy, np.zeros_like(VALUES)
    copy(N, clmem.In(VALUES), clmem.Out(out))
    assert np.array_equal(out, VALUES) and pool.stats().allocations == 2
    array = pyopencl.array.empty(make_queue(), N, np.int32)
    copy(N, clmem.In(-VALUES), array)
    assert np.array_equal(array.with_queue(make_queue()).get(), -VALUES)
    pool.close()
    with pytest.raises(clmem.ClosedError, match="the pool that built it"):
        copy(N, clmem.In(VALUES), array)


def test_a_kernel_does_not_keep_its_pool_s_memory(make_queue):
    pool = clmem.Pool(make_queue())
    copy, books = pool.build(SOURCE).copy, books_of(pool)
    pool.empty(N, np.int32).release()
    del pool
    assert eventually(lambda: gc.collect() >= 0 and not books.reserved)
    with pytest.raises(clmem.ClosedError, match="Keep that pool"):
        copy(N, clmem.In(VALUES), clmem.Out(VALUES.copy()))


def test_a_released_buffer_is_refused(pool):
    x = pool.zeros(N, np.int32)
    x.release()
    with pytest.raises(clmem.ReleasedError, match="argument 1 'y'"):
        built(pool.context).add(N, x, 1)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_later_commands_and_owners_come_after_a_slow_call(make_pool, make_queue, arrangement):
    first, second = queue_pair(make_queue, arrangement)
    pool = make_pool(first, limit=2 * VALUES.nbytes)
    x, y = pool.upload(VALUES), pool.zeros(N, np.int32)
    built(pool.context, SLOW).slow(1, x, y, ROUNDS)
    x.release()
    with pool.zeros(N, np.int32, queue=second):
        assert np.array_equal(y.read(queue=second), VALUES)


def test_memory_and_arguments_come_back_with_no_further_call(make_pool):
    pool = make_pool(check=False)
    foreign, alive = foreign_buffer(pool.context)
    with pool.empty(N, np.int32) as y:
        built(pool.context, SLOW).slow(1, foreign, y, ROUNDS)
    del foreign
    assert eventually(lambda: books_of(pool).live == books_of(pool).pending() == 0)
    assert eventually(lambda: alive() is None)


def test_only_run_asks_the_driver_for_an_event(make_pool, events):
    pool = make_pool(check=False)
    x, add = pool.zeros(N, np.int32), built(pool.context).add
    add(N, x, 1)
    pool.run(add, N, x, 1)
    add(N, x, 1)
    assert events == [False, True, False]


def test_a_call_has_an_event_while_a_user_event_exists(make_pool, events):
    pool = make_pool(check=False)
    x, add = pool.zeros(N, np.int32), built(pool.context).add
    gate = cl.UserEvent(pool.context)
    add(N, x, 1)
    open_gate(gate)
    del gate
    add(N, x, 1)
    assert events == [True, False]


def test_a_call_is_on_a_timeline(make_pool, make_queue, tmp_path):
    flag = cl.command_queue_properties.PROFILING_ENABLE
    pool = make_pool(cl.CommandQueue(make_queue().context, properties=flag))
    x = pool.zeros(N, np.int32)
    with pool.record_timeline(tmp_path / "t.json"):
        built(pool.context).add(N, x, 1)
    assert "dur" in Timeline(tmp_path / "t.json").named("add")[0]


def test_a_timeline_names_a_call_on_a_queue_with_no_profiling(make_pool, make_queue, tmp_path):
    flag = cl.command_queue_properties.PROFILING_ENABLE
    pool = make_pool(cl.CommandQueue(make_queue().context, properties=flag))
    x = pool.zeros(N, np.int32, queue=make_queue())
    with (
        pytest.warns(RuntimeWarning, match="no profiling"),
        pool.record_timeline(tmp_path / "t.json"),
    ):
        built(pool.context).add(N, x, 1)
    assert Timeline(tmp_path / "t.json").named("add")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda add, x: add(N, x, amount=1),
            r"add\(\): there is no keyword amount.*cannot be passed by name",
        ),
        (lambda add, x: add(), r"add\(\): global_size must be"),
        (lambda add, x: x.read(wait_for=[add(N, x, 1)]), r"use pool.run\(\)"),
    ],
)
def test_a_usual_mistake_is_explained(pool, mistake, message):
    with pytest.raises(clmem.ArgumentError, match=message):
        mistake(pool.build(SOURCE).add, pool.zeros(N, np.int32))


@pytest.mark.parametrize(
    ("before", "has_event"),
    [
        ("pass", False),
        ("gate = cl.UserEvent(queue.context); gate.set_status(0)", True),
        ("class Gate(cl.UserEvent): pass", True),
    ],
)
def test_a_new_program_s_fill_has_an_event_only_if_it_may_have_user_events(before, has_event):
    result = run_program(f"""
        import clmem, pyopencl as cl, pytest
        from tests import conftest, table
        conftest.change_traits(pytest.MonkeyPatch(), failure_breaks_order=False)
        queue = clmem.Pool().queue
        {before}
        fill = lambda *given: print(bool(given[-1])) or table.REAL["clEnqueueFillBuffer"](*given)
        with clmem.Pool(queue, check=False) as pool, table.intercept(clEnqueueFillBuffer=fill):
            pool.zeros(4, "i4")
    """)
    assert result.stdout == f"{has_event}\n", result.stderr
