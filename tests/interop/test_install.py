"""``install()`` pools the arrays of code that names no allocator, and finds its queues."""

import contextlib
import gc
import itertools
import sys
import time
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest
from numpy.testing import assert_array_equal

import clmem
from clmem.engine import pool_states
from clmem.pool import engine_of

from ..conftest import change_traits
from ..hazards import (
    COUNT,
    DATA,
    JUNK,
    NBYTES,
    contents,
    copy,
    fill,
    give_time,
    plain_buffer,
    plain_builds,
    scribble,
)
from ..support import SOURCE, books_of, eventually, has_ended, open_gate, unwatched
from ..survival import intrusion, must_not_wait_for

pytestmark = plain_builds

UNPATCHED_FILL = unwatched(cl._cl._enqueue_fill_buffer)


def is_the_drivers(buffer):
    return not vars(buffer)


def small_array(place):
    return cla.Array(place, 4, np.int32)


def copy_across_reuse(first, second, gate, source):
    """Drop `source[0]` behind a copy on `second`, and return what that copy saw."""
    target, pool = plain_buffer(first.context), source[0].allocator
    copy(second, target, source.pop().data, [gate])
    scribble(pool, first)
    open_gate(gate)
    return contents(second, target)


def test_arrays_with_no_allocator_come_from_one_pool(install, make_queue):
    installation, queue = install(), make_queue()
    assert installation.pools == []
    x = cla.to_device(queue, DATA)
    others = [x + x, cla.zeros_like(x), cla.Array(cq=make_queue(), shape=x.shape, dtype=x.dtype)]
    (pool,) = installation.pools
    assert all(array.allocator is pool for array in [x, *others])
    assert pool.active_bytes == 4 * NBYTES
    assert_array_equal(others[0].get(), 2 * DATA)


def test_results_of_older_arrays_are_pooled_too(install, make_queue):
    x = cla.to_device(make_queue(), DATA)
    installation = install()
    doubled = x + x
    assert installation.pools[0].active_bytes == NBYTES
    assert_array_equal(doubled.get(), 2 * DATA)


def test_an_array_with_a_context_and_no_queue_is_pooled(install, context):
    installation = install()
    assert small_array(context).allocator is installation.pools[0]


def test_an_allocator_or_data_that_is_given_is_respected(install, make_queue):
    installation, queue = install(), make_queue()
    own, data = cl.tools.ImmediateAllocator(queue), plain_buffer(queue.context)
    assert cla.empty(queue, 4, np.int32, allocator=own).allocator is own
    assert cla.Array(queue, 4, np.int32, "C", own).allocator is own
    assert cla.Array(queue, 4, np.int32, data=data).base_data is data
    assert installation.pools == []


def test_pyopencls_own_errors_still_come_through(install):
    install()
    with pytest.raises(TypeError, match="queue or a context"):
        small_array("a queue")
    with pytest.raises(TypeError):
        cl.enqueue_nd_range_kernel("a queue")


@pytest.mark.parametrize("made", ["before install", "before the pool", "after the pool"])
def test_a_queue_is_found_whenever_it_was_made(install, make_queue, make_gate, made):
    first = make_queue()
    second = make_queue() if made == "before install" else None
    install()
    second = make_queue() if made == "before the pool" else second
    source = [cla.to_device(first, DATA)]
    second = second or make_queue()
    assert_array_equal(copy_across_reuse(first, second, make_gate(), source), DATA)


@pytest.mark.parametrize("use", ["kernel", "fill", "array"])
def test_a_queue_is_found_however_it_is_used(install, make_queue, make_gate, use):
    first, second, gate = make_queue(), make_queue(), make_gate()
    kernel = cl.Kernel(cl.Program(first.context, SOURCE).build(), "set")
    kernel(first, (COUNT,), None, plain_buffer(first.context), np.int32(1)).wait()
    install()
    x = cla.to_device(first, DATA)
    pool = x.allocator
    if use == "kernel":
        late = kernel(second, (COUNT,), None, x.data, np.int32(1), wait_for=[gate])
    elif use == "fill":
        late = fill(second, x.data, 1, [gate])
    else:
        # A library that enqueues from C shows its queue only through its arrays.
        late = UNPATCHED_FILL(x.with_queue(second).queue, x.data, np.int32(1), 0, NBYTES, [gate])
    del x
    new, scribbled = scribble(pool, first)
    open_gate(gate)
    late.wait()
    assert (contents(first, new, [scribbled]) == JUNK).all()


class OwnQueue(cl.CommandQueue):
    pass


@pytest.mark.parametrize("cls", [cl.CommandQueue, OwnQueue])
@pytest.mark.parametrize("made", ["before the pool", "after the pool"])
def test_a_queue_that_only_c_code_uses_is_known_from_its_making(
    install, make_queue, make_gate, cls, made
):
    first, gate = make_queue(), make_gate()
    install()
    second = cls(first.context) if made == "before the pool" else None
    x = cla.to_device(first, DATA)
    second, pool = second or cls(context=first.context), x.allocator
    assert type(second) is cls
    late = UNPATCHED_FILL(second, x.data, np.int32(1), 0, NBYTES, [gate])
    del x
    new, scribbled = scribble(pool, first)
    open_gate(gate)
    late.wait()
    assert (contents(first, new, [scribbled]) == JUNK).all()


def test_a_new_queue_waits_for_a_block_that_was_lent_busy(install, make_queue, make_gate):
    install()
    first, gate = make_queue(), make_gate()
    target = plain_buffer(first.context)
    copy(first, target, cla.to_device(first, DATA).data, [gate])
    new = cla.empty(first, COUNT, np.int32)
    give_time(fill(second := make_queue(), new.data, JUNK))
    open_gate(gate)
    assert_array_equal(contents(first, target), DATA)
    second.finish()


def test_a_pool_of_ones_own_works_beside_it(install, pool):
    installation = install()
    x, y = cla.to_device(pool.queue, DATA), pool.zeros(COUNT, np.int32)
    pool.run(pool.build(SOURCE).copy, COUNT, x, y)
    assert_array_equal(y.read(), DATA)
    assert installation.pools == [x.allocator] != [pool]


def test_the_pool_outlasts_the_with_block_of_its_first_queue(install, context):
    install()
    for _ in range(3):
        with cl.CommandQueue(context) as queue:
            x = cla.to_device(queue, DATA)
            assert_array_equal((x + x).get(), 2 * DATA)


@pytest.mark.parametrize("all_buffers", [False, True])
def test_uninstall_restores_pyopencl_and_leaves_arrays_valid(install, make_queue, all_buffers):
    def entry_points():
        classes = [value for value in vars(cl._cl).values() if isinstance(value, type)]
        return [dict(vars(holder)) for holder in (cl, cl._cl, cla.Array, *classes)]

    queue, originals = make_queue(), entry_points()
    with install(all_buffers=all_buffers) as installation:
        x = cla.to_device(queue, DATA)
    assert is_the_drivers(plain_buffer(queue.context))
    assert entry_points() == originals
    assert small_array(queue).allocator is None
    assert_array_equal((x + x).get(), 2 * DATA)
    installation.uninstall()
    assert entry_points() == originals


def test_an_exception_uninstalls(install, make_queue):
    with pytest.raises(KeyError), install():
        raise KeyError
    assert small_array(make_queue()).allocator is None


def test_nested_installations_share_their_pools(install, make_queue):
    queue = make_queue()
    with install() as outer:
        with install() as inner:
            assert small_array(queue).allocator is inner.pools[0] is outer.pools[0]
        assert small_array(queue).allocator is outer.pools[0]
    assert small_array(queue).allocator is None


def test_installations_may_end_in_any_order(install, make_queue):
    queue, original = make_queue(), cla.Array.__init__
    first, second = install(), install()
    first.uninstall()
    assert small_array(queue).allocator is second.pools[0]
    second.uninstall()
    assert small_array(queue).allocator is None
    assert cla.Array.__init__ is original


def test_each_context_gets_its_own_pool(install, make_queue):
    installation, first = install(), make_queue()
    other_context = cl.Context([first.device])
    second = cl.CommandQueue(other_context)
    arrays = [cla.to_device(queue, DATA) for queue in (first, second)]
    assert [pool.context for pool in installation.pools] == [first.context, other_context]
    for array, pool in zip(arrays, installation.pools, strict=True):
        assert array.allocator is pool
        assert_array_equal(array.get(), DATA)


def test_a_context_with_several_devices_is_left_to_pyopencl(install, make_queue, monkeypatch):
    installation, queue = install(), make_queue()
    monkeypatch.setattr(cl.Context, "devices", [queue.device] * 2)
    x = cla.to_device(queue, DATA)
    assert (x.allocator, installation.pools) == (None, [])
    assert_array_equal(x.get(), DATA)


@pytest.mark.parametrize("made", ["before install", "after the queue was seen"])
def test_a_pool_of_ones_own_is_taught_the_queues_too(
    install, make_pool, make_queue, make_gate, made
):
    first, second = make_queue(), make_queue()
    pool = make_pool(first) if made == "before install" else None
    install()
    small_array(second)
    source = [cla.to_device(first, DATA, allocator=pool or make_pool(first))]
    assert_array_equal(copy_across_reuse(first, second, make_gate(), source), DATA)


def test_a_closed_pool_is_replaced(install, make_queue):
    installation, queue = install(), make_queue()
    closed = small_array(queue).allocator
    closed.close()
    x = cla.to_device(queue, DATA)
    assert installation.pools == [x.allocator] != [closed]
    assert_array_equal(x.get(), DATA)


def test_the_pools_of_abandoned_contexts_are_let_go(install, make_queue):
    installation, queue = install(), make_queue()
    kept = small_array(queue).allocator

    def job():
        context = cl.Context([queue.device])
        array = cla.to_device(cl.CommandQueue(context), DATA)
        pool = array.allocator
        del array
        pool.finish()
        return weakref.ref(pool)

    def next_job_lets_go():
        job()
        gc.collect()
        return first() is None and len(installation.pools) == 2

    first = job()
    # A driver's thread may hold the queue for a moment after its last command.
    assert eventually(next_job_lets_go)
    assert small_array(queue).allocator is kept


@pytest.mark.parametrize("kept", [None, "context", "queue"])
def test_an_idle_pool_goes_with_a_context_that_the_program_has_dropped(
    install, context, monkeypatch, set_clock, kept
):
    set_clock(10)
    monkeypatch.setenv("CLMEM_CHECK", "0")
    installation = install()
    held = {"context": cl.Context(context.devices)}
    held["queue"] = cl.CommandQueue(held["context"])
    assert_array_equal(cla.to_device(held["queue"], DATA).get(), DATA)
    state, books = engine_of(installation.pools[0]).state, books_of(installation.pools[0])
    held = held.get(kept)
    assert eventually(lambda: not books.reserved)
    if kept:
        time.sleep(0.2)
        assert len(installation.pools) == 1
    if kept != "queue":
        del held
        assert eventually(lambda: state not in pool_states())
        assert not installation.pools


def test_a_user_event_is_remembered_by_the_contexts_next_pool(install, context):
    installation = install(all_buffers=True)
    own = cl.Context(context.devices)
    gate = cl.UserEvent(own)
    own = cl.Context.from_int_ptr(own.int_ptr)
    try:
        assert eventually(lambda: not installation.pools)
        stuck, free = cl.CommandQueue(own), cl.CommandQueue(own)
        for _ in range(40):
            fill(stuck, cla.empty(stuck, NBYTES, np.uint8).data, JUNK, [gate])
        filled = fill(free, cla.empty(free, NBYTES, np.uint8).data, JUNK)
        free.flush()
        assert eventually(lambda: has_ended(filled), 5)
    finally:
        open_gate(gate)


def test_plain_buffers_are_served_only_while_an_installation_asks(install, context):
    installation = install()
    assert is_the_drivers(plain_buffer(context))
    with install(all_buffers=True):
        held = plain_buffer(context)
    assert is_the_drivers(plain_buffer(context)) and not is_the_drivers(held)
    assert installation.pools[0].active_bytes == held.size


def test_all_buffers_must_be_true_or_false():
    with pytest.raises(clmem.ArgumentError, match="all_buffers"):
        clmem.install(all_buffers="no")


@pytest.mark.parametrize("kind", ["array", "plain"])
def test_idle_blocks_go_back_with_no_call(install, make_queue, monkeypatch, set_clock, kind):
    set_clock(60)
    monkeypatch.setenv("CLMEM_CHECK", "0")
    installation, queue = install(all_buffers=True), make_queue()
    kept = cla.to_device(queue, DATA)
    dropped = cla.to_device(queue, DATA) if kind == "array" else plain_buffer(queue.context)
    books = books_of(installation.pools[0])
    time.sleep(0.2)  # The worker has nothing to do now, so the release must wake it.
    assert books.reserved == 2 * NBYTES
    del dropped
    assert eventually(lambda: books.reserved == NBYTES)
    assert_array_equal(kept.get(), DATA)


def test_blocks_that_a_loop_uses_stay_and_so_do_a_pool_of_ones_own(install, pool, set_clock):
    set_clock(6)
    installation = install(all_buffers=True)
    pool(NBYTES).release()
    for _ in range(30):
        plain_buffer(pool.context).release()
        time.sleep(0.05)
        installation.pools[0].finish()
    assert installation.pools[0].stats().driver_releases <= 1
    assert pool.stats().driver_releases == 0


@pytest.mark.parametrize("kind", ["array", "result", "plain", "allocator"])
@pytest.mark.parametrize("queues", [1, 2])
def test_memory_that_the_driver_would_have_made_holds_zeros(
    install, make_queue, monkeypatch, kind, queues
):
    monkeypatch.setenv("CLMEM_CHECK", "0")
    installation, made = install(all_buffers=True), [make_queue() for _ in range(queues)]
    model, allocator = cla.to_device(made[0], DATA), cl.tools.ImmediateAllocator(made[0])
    allocate = {
        "array": lambda: cla.empty(made[0], COUNT, np.int32).data,
        "result": lambda: cla.empty_like(model).data,
        "plain": lambda: plain_buffer(model.context),
        "allocator": lambda: allocator(NBYTES),
    }[kind]
    for _ in range(20):
        buffer = allocate()
        assert not contents(made[-1], buffer).any()
        fill(made[0], buffer, JUNK).wait()
        installation.pools[0].finish()
    assert installation.pools[0].stats().driver_allocations < 10


def test_zeros_reach_past_the_end_of_the_drivers_fill(install, make_queue, monkeypatch):
    monkeypatch.setenv("CLMEM_CHECK", "0")
    change_traits(monkeypatch, fill_reach=NBYTES // 3)
    installation, queue = install(), make_queue()
    cla.to_device(queue, DATA)
    assert not cla.empty(queue, COUNT, np.int32).get().any()
    assert installation.pools[0].stats().driver_allocations == 1


def test_a_later_queue_finds_the_zeros_even_if_the_first_is_held_back(
    install, make_queue, make_gate, monkeypatch
):
    monkeypatch.setenv("CLMEM_CHECK", "0")
    install()
    first = make_queue()
    cla.to_device(first, DATA)
    early = cla.empty(first, COUNT, np.int32)
    cl.enqueue_barrier(first, [gate := make_gate()])
    late = cla.empty(first, COUNT, np.int32)
    with must_not_wait_for(gate):
        assert not any(contents(make_queue(), array.data).any() for array in (early, late))


def test_an_arrays_allocator_may_be_handed_on_to_another_context(install, make_queue):
    installation, x = install(), cla.to_device(make_queue(), DATA)
    other = cl.Context(x.context.devices)
    assert_array_equal(cla.to_device(cl.CommandQueue(other), DATA, x.allocator).get(), DATA)
    assert len(installation.pools) == 2


def test_an_array_that_the_pool_has_no_room_for_is_left_to_the_driver(
    install, make_queue, monkeypatch
):
    monkeypatch.setattr(cl.Device, "global_mem_size", NBYTES - 1)
    installation = install()
    assert_array_equal(cla.to_device(make_queue(), DATA).get(), DATA)
    assert installation.pools[0].stats().allocations == 0


def test_ctrl_c_leaves_pyopencl_as_it_was(make_queue):
    def interrupt():
        # Python looks for no signal between the return of `install` and the `with`.
        frame = sys._getframe(2)
        if frame.f_code.co_name != "install" or "installation" not in frame.f_locals:
            raise KeyboardInterrupt

    queue, original = make_queue(), cla.Array.__init__
    for step in itertools.count():
        with contextlib.suppress(KeyboardInterrupt), intrusion(step, interrupt) as reached:
            with clmem.install(all_buffers=True):
                pass
        assert cla.Array.__init__ is original, reached
        assert is_the_drivers(plain_buffer(queue.context)), reached
        if not reached:
            break
    assert step > 10
