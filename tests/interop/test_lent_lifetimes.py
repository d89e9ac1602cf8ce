"""A lent block reaches no new owner while commands, mappings or sub-regions still use it."""

import ctypes
import gc
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import clmem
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
    lend_data,
    plain_buffer,
    plain_builds,
    scribble,
)
from ..support import SOURCE, eventually, has_ended, open_gate
from ..survival import start
from ..table import REAL, intercept

pytestmark = plain_builds

# With room for one block only, the pool has to hand out the busy one.
any_room = pytest.mark.parametrize("limit", [None, NBYTES], ids=["roomy", "full"])


def known_queues(pool):
    return engine_of(pool).state.count_queues()


@any_room
@pytest.mark.parametrize("added", ["before lending", "after lending", "after the drop"])
def test_a_copy_pending_on_a_second_queue_keeps_its_source(
    make_pool, make_queue, make_gate, limit, added
):
    pool, second, gate = make_pool(limit=limit), make_queue(), make_gate()
    if added == "before lending":
        pool.add_queue(second)
    source = cla.to_device(pool.queue, DATA, allocator=pool)
    if added == "after lending":
        pool.add_queue(second)
    target = plain_buffer(pool.context)
    copy(second, target, source.data, [gate])
    del source
    if added == "after the drop":
        pool.add_queue(second)
    new, scribbled = scribble(pool, pool.queue)
    open_gate(gate)
    assert_array_equal(contents(second, target), DATA)
    assert (contents(pool.queue, new, [scribbled]) == JUNK).all()


@any_room
@pytest.mark.parametrize("out_of_order", [False, True], ids=["in order", "out of order"])
def test_a_temporary_released_right_after_its_enqueue_is_still_read(
    make_pool, make_queue, make_gate, limit, out_of_order
):
    pool, gate = make_pool(make_queue(out_of_order), limit=limit), make_gate()
    kernel = cl.Kernel(cl.Program(pool.context, SOURCE).build(), "copy")
    temporary, target = lend_data(pool), plain_buffer(pool.context)
    copied = kernel(pool.queue, (COUNT,), None, temporary, target, wait_for=[gate])
    temporary.release()
    assert not has_ended(copied)
    assert pool.active_blocks == 0
    scribble(pool, pool.queue)
    open_gate(gate)
    assert_array_equal(contents(pool.queue, target, [copied]), DATA)


@any_room
def test_a_pending_write_does_not_land_in_the_next_owner(make_pool, make_queue, make_gate, limit):
    pool, second, gate = make_pool(limit=limit), make_queue(), make_gate()
    pool.add_queue(second)
    late = fill(second, pool(NBYTES), 1, [gate])
    new, scribbled = scribble(pool, pool.queue)
    open_gate(gate)
    late.wait()
    assert (contents(pool.queue, new, [scribbled]) == JUNK).all()


def test_a_tracked_buffer_waits_for_the_lent_one_before_it(make_pool, make_queue, make_gate):
    pool, second, gate = make_pool(limit=NBYTES), make_queue(), make_gate()
    # A queue that any call has been given is known, with no add_queue.
    pool.empty(0, np.int32, queue=second)
    target = plain_buffer(pool.context)
    copy(second, target, lend_data(pool), [gate])
    zeros = pool.zeros(COUNT, np.int32)
    give_time(cl.enqueue_marker(pool.queue))
    open_gate(gate)
    assert_array_equal(contents(second, target), DATA)
    assert not zeros.read().any()


def test_a_lent_buffer_waits_for_the_tracked_one_before_it(make_pool, make_queue, make_gate):
    pool, second, gate = make_pool(limit=2 * NBYTES), make_queue(), make_gate()
    target = pool.empty(COUNT, np.int32)
    with pool.upload(DATA) as source:
        target.copy_from(source, queue=second, wait_for=[gate])
    scribble(pool, pool.queue)
    open_gate(gate)
    assert_array_equal(target.read(), DATA)


def test_a_queue_added_later_waits_for_a_block_that_was_lent_busy(make_pool, make_queue, make_gate):
    pool, second, gate = make_pool(limit=NBYTES), make_queue(), make_gate()
    target = plain_buffer(pool.context)
    copy(pool.queue, target, lend_data(pool), [gate])
    new = pool(NBYTES)
    pool.add_queue(second)
    give_time(fill(second, new, JUNK))
    open_gate(gate)
    assert_array_equal(contents(pool.queue, target), DATA)


def test_array_arithmetic_and_indexing_are_right_out_of_order(make_pool, make_queue, make_gate):
    pool = make_pool(make_queue(out_of_order=True))
    x = cla.to_device(pool.queue, DATA, allocator=pool)
    backwards = cla.to_device(pool.queue, DATA[::-1].copy(), allocator=pool)

    def compute(x):
        return ((x + 1) * 2 + x)[backwards][5:] + 1

    expected = (3 * DATA + 3)[::-1][5:]
    assert_array_equal(compute(x).get(), expected)
    held, gate = x.copy(), make_gate()
    held.add_event(gate)
    # `x + 2` runs at once and is dropped, while its reader is still held back.
    total = (x + 2) + held
    results = [x + 1000 for _ in range(3)]
    give_time(results[-1].events[-1])
    open_gate(gate)
    assert_array_equal(total.get(), 2 * DATA + 2)
    for result in [compute(x) for _ in range(20)]:
        assert_array_equal(result.get(), expected)


@pytest.mark.parametrize("queues", ["one", "two", "out of order"])
def test_a_loop_that_runs_ahead_needs_one_block_on_one_queue_and_waits_on_none(
    make_pool, make_queue, make_gate, queues
):
    pool, gate = make_pool(make_queue(queues == "out of order")), make_gate()
    turns = [pool.queue, make_queue() if queues == "two" else pool.queue]
    pool.add_queue(turns[1])
    results, events = cl.Buffer(pool.context, cl.mem_flags.READ_WRITE, 4 * 100), []
    for step in range(100):
        queue, temporary = turns[step % 2], pool(NBYTES)
        wait_for = [fill(queue, temporary, step, [gate])]
        events.append(
            cl.enqueue_copy(
                queue, results, temporary, byte_count=4, dst_offset=4 * step, wait_for=wait_for
            )
        )
        del temporary
    assert pool.stats().driver_allocations == (1 if queues == "one" else 100)
    open_gate(gate)
    turns[1].flush()
    assert_array_equal(contents(pool.queue, results, events), np.arange(100))


@pytest.fixture
def no_map_count(monkeypatch):
    """Pools made from here on meet a driver like rusticl, whose map count is always zero."""

    def get_info(memory, query, size, result, size_result):
        code = REAL["clGetMemObjectInfo"](memory, query, size, result, size_result)
        if query == cl.mem_info.MAP_COUNT:
            ctypes.memset(result, 0, size)
        return code

    change_traits(monkeypatch, counts_mappings=False)
    with intercept(clGetMemObjectInfo=get_info):
        yield


def test_a_block_that_only_seems_mapped_is_waited_for(no_map_count, make_pool, make_gate):
    pool, gate = make_pool(limit=NBYTES, check=False), make_gate()
    cl.enqueue_fill_buffer(pool.queue, pool(NBYTES), b"\1", 0, NBYTES, [gate])
    request = start(pool, NBYTES)
    time.sleep(0.1)
    open_gate(gate)
    assert request.result(60).size == NBYTES


@pytest.mark.oclgrind
def test_a_mapped_view_outlives_its_array(pool):
    view = cla.to_device(pool.queue, DATA, allocator=pool).map_to_host()[10:]
    gc.collect()
    new, scribbled = scribble(pool, pool.queue)
    scribbled.wait()
    pool.trim()
    assert_array_equal(view, DATA[10:])
    view[:] = 5
    del view
    assert (contents(pool.queue, new) == JUNK).all()
    pool.queue.finish()
    assert eventually(lambda: pool.active_blocks == 1)


@pytest.mark.parametrize("has_count", [True, False], ids=["as the driver is", "no map count"])
def test_a_mapped_block_is_not_taken_even_at_the_limit(request, make_pool, has_count):
    if not has_count:
        request.getfixturevalue("no_map_count")
    pool = make_pool(limit=NBYTES)
    view = cla.to_device(pool.queue, DATA, allocator=pool).map_to_host()
    with pytest.raises(clmem.OutOfMemoryError):
        pool(NBYTES)
    assert_array_equal(view, DATA)
    del view
    pool.queue.finish()
    assert pool(NBYTES).size == NBYTES


def test_a_mapping_that_is_still_queued_keeps_the_block(pool, make_gate):
    array, gate = cla.to_device(pool.queue, DATA, allocator=pool), make_gate()
    view, mapped = array.map_to_host(is_blocking=False, wait_for=[gate])
    del array
    _, scribbled = scribble(pool, pool.queue)
    open_gate(gate)
    cl.wait_for_events([mapped, scribbled])
    assert_array_equal(view, DATA)


@pytest.mark.oclgrind
@pytest.mark.parametrize("ending", ["drop", "release"])
def test_a_sub_region_keeps_the_block(pool, ending):
    buffer = lend_data(pool)
    part = buffer[pool.alignment :]
    if ending == "release":
        buffer.release()
    del buffer
    scribble(pool, pool.queue)[1].wait()
    assert_array_equal(contents(pool.queue, part), DATA[pool.alignment // 4 :])
    assert pool.active_blocks == 1
    del part
    assert pool.active_blocks == 0


def test_a_mapping_of_a_sub_region_keeps_the_block(pool):
    part = lend_data(pool)[pool.alignment :]
    view, _ = cl.enqueue_map_buffer(pool.queue, part, cl.map_flags.READ, 0, 8, np.int32)
    del part
    scribble(pool, pool.queue)[1].wait()
    assert_array_equal(view, DATA[pool.alignment // 4 :][:8])


def test_add_queue_refuses_what_the_pool_cannot_order(pool):
    with pytest.raises(clmem.ArgumentError, match="CommandQueue"):
        pool.add_queue(pool.context)
    other_context = cl.Context([pool.queue.device])
    with pytest.raises(clmem.ArgumentError, match="pool.context"):
        pool.add_queue(cl.CommandQueue(other_context))
    assert known_queues(pool) == 1


def test_dropped_queues_are_forgotten_and_held_ones_are_not(pool, make_queue):
    held = make_queue()
    pool.add_queue(held)
    for _ in range(20):
        with make_queue() as queue:
            pool.add_queue(queue)
            fill(queue, pool(NBYTES), 1)
    del queue
    pool.finish()
    # A driver may hold a queue for as long as a buffer remembers its last command there.
    pool.trim()
    assert eventually(lambda: known_queues(pool) == 2, seconds=5)


def test_a_dropped_queue_is_waited_for_while_it_has_work(pool, make_queue, make_gate):
    second, gate = make_queue(), make_gate()
    pool.add_queue(second)
    source, target = lend_data(pool), plain_buffer(pool.context)
    copied = copy(second, target, source, [gate])
    del second
    eventually(lambda: known_queues(pool) == 1, seconds=0.2)
    del source
    scribble(pool, pool.queue)
    open_gate(gate)
    assert_array_equal(contents(pool.queue, target, [copied]), DATA)
