"""``copy_from`` goes between any two kinds of memory, in any pools."""

import contextlib
import gc
import itertools

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest
from numpy.testing import assert_array_equal

import clmem
from clmem.pool import engine_of

from ..conftest import change_traits
from ..hazards import give_time
from ..kinds import DATA, SHAPE, kind_named
from ..launching import ARRANGEMENTS, let_overtake, queue_pair
from ..support import eventually, has_ended, open_gate, traffic
from ..survival import must_not_wait_for, start, together
from ..table import REAL, intercept, on_the_device, refuse

KINDS = ["buffer", "view", "tile", "pitched", "image"]


@pytest.fixture
def make(context):
    return lambda name, pool: kind_named(name, context.devices[0]).make(pool)


@pytest.fixture
def elsewhere(context):
    """A queue in another context."""
    other = cl.Context(context.devices)
    yield cl.CommandQueue(other)


@pytest.mark.oclgrind
@pytest.mark.parametrize("place", ["same pool", "another pool", "another context"])
@pytest.mark.parametrize("target_kind", KINDS)
@pytest.mark.parametrize("source_kind", KINDS)
def test_every_kind_copies_to_every_kind(
    make_pool, elsewhere, make, source_kind, target_kind, place
):
    pool = other = make_pool(check=False)
    if place != "same pool":
        other = make_pool(elsewhere if place == "another context" else None, check=False)
    source, target = make(source_kind, other), make(target_kind, pool)
    source.write(DATA)
    with contextlib.nullcontext() if place == "another context" else on_the_device():
        event = target.copy_from(source)
    source.write(-DATA)
    event.wait()
    assert event.command_queue == pool.queue
    assert_array_equal(target.read(), DATA)


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("target_kind", ["buffer", "view"])
def test_an_image_goes_to_no_offset_where_the_driver_would_misplace_it(
    make_pool, make, monkeypatch, target_kind, check
):
    def copy(*arguments):
        offsets.append(arguments[5] or 0)
        return REAL["clEnqueueCopyImageToBuffer"](*arguments)

    change_traits(monkeypatch, copies_images_to_offsets=False)
    pool, offsets = make_pool(check=check), []
    source, target = make("image", pool), make(target_kind, pool)
    source.write(DATA)
    with intercept(clEnqueueCopyImageToBuffer=copy):
        target.copy_from(source)
    assert offsets == [0]
    assert_array_equal(target.read(), DATA)


@pytest.mark.oclgrind
def test_an_image_copies_at_any_byte_of_a_buffer(pool, make):
    image, buffer = make("image", pool), pool.zeros(DATA.nbytes + 3, np.uint8)
    pixels = buffer[3:].view(np.int32).reshape(SHAPE)
    pixels.write(DATA)
    image.copy_from(pixels)
    buffer.fill(0)
    pixels.copy_from(image)
    assert buffer.read().tobytes() == bytes(3) + DATA.tobytes()


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("target", "source"),
    [(np.s_[:, 0], np.s_[:, -2]), (np.s_[1:, 1:], np.s_[:-1, :-1]), (np.s_[:, 2], np.s_[3, :6])],
    ids=str,
)
def test_parts_of_one_buffer_copy_as_if_through_a_temporary(pool, target, source):
    buffer, expected = pool.upload(DATA), DATA.copy()
    buffer[target], expected[target] = buffer[source], DATA[source]
    assert_array_equal(buffer.read(), expected)


@pytest.mark.oclgrind
@pytest.mark.parametrize("is_elsewhere", [False, True], ids=["same context", "another context"])
@pytest.mark.parametrize(
    "part",
    [
        lambda a: a,
        lambda a: a[2],
        lambda a: a[1:, ::3, 1:3],
        lambda a: a[::-1, 8:2:-2],
        lambda a: a.transpose((2, 1, 0)),
        lambda a: a[2:2],
    ],
    ids=["whole", "offset", "strided", "reversed", "Fortran order", "empty"],
)
def test_a_pyopencl_array_is_copied_in_numpys_order(pool, elsewhere, part, is_elsewhere):
    array = part(cla.to_device(elsewhere if is_elsewhere else pool.queue, DATA))
    target = pool.empty_like(array)
    with contextlib.nullcontext() if is_elsewhere else on_the_device():
        target.copy_from(array)
    assert_array_equal(target.read(), part(DATA), strict=True)


@pytest.mark.usefixtures("needs_svm")
def test_an_array_in_svm_is_a_source(pool):
    allocator = cl.tools.SVMAllocator(pool.context, queue=pool.queue)
    target = pool.empty(SHAPE[1:], np.int32)
    target.copy_from(cla.to_device(pool.queue, DATA, allocator=allocator)[2])
    assert_array_equal(target.read(), DATA[2])


def test_a_copy_comes_after_all_on_an_arrays_queue_and_keeps_its_memory(
    pool, make_queue, make_gate
):
    queue, gates, target = make_queue(), [make_gate(), make_gate()], pool.empty(SHAPE, np.int32)
    allocator = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    array = cla.to_device(queue, DATA, allocator=allocator)
    cl.enqueue_fill_buffer(queue, array.data, np.int32(5), 0, DATA.nbytes, gates[:1])
    early = pool.empty_like(target, queue=make_queue())
    give_time(early.copy_from(array))
    assert target.copy_from(array, wait_for=gates[1:]) in array.events
    open_gate(gates[0])
    assert (early.read() == 5).all()
    del array
    gc.collect()
    cla.to_device(queue, DATA, allocator=allocator)
    open_gate(gates[1])
    assert (target.read() == 5).all()


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("then", ["write", "release"])
def test_a_copy_from_another_pool_is_ordered_among_its_sources_commands(
    make_pool, make_queue, make_gate, arrangement, then
):
    first, second = queue_pair(make_queue, arrangement)
    other, pool = make_pool(first, limit=DATA.nbytes, check=False), make_pool(second, check=False)
    source, target = other.zeros(SHAPE, np.int32), pool.zeros(SHAPE, np.int32)
    written, copied = make_gate(), make_gate()
    other.finish()
    with must_not_wait_for(written):
        source.fill(7, wait_for=[written])
        early = pool.empty_like(target, queue=make_queue())
        give_time(early.copy_from(source))
        target.copy_from(source, wait_for=[copied])
    open_gate(written)
    assert (early.read() == 7).all()
    if then == "release":
        source.release()
        assert other.stats().live_bytes == 0
        source = other.empty(SHAPE, np.int32)
    source.fill(-1)
    let_overtake(first)
    open_gate(copied)
    assert (target.read() == 7).all() and (source.read() == -1).all()


def test_a_lent_buffer_comes_after_another_pools_copy_from_its_block(pool, make_pool, make_gate):
    other, gate = make_pool(limit=DATA.nbytes, check=False), make_gate()
    target = pool.empty(SHAPE, np.int32)
    with other.upload(DATA) as source:
        target.copy_from(source, wait_for=[gate])
    give_time(cl.enqueue_fill_buffer(other.queue, other(DATA.nbytes), b"\7", 0, DATA.nbytes))
    open_gate(gate)
    assert_array_equal(target.read(), DATA)


def test_a_copy_through_the_host_reads_its_source_behind_wait_for(make_pool, make_queue, make_gate):
    other, pool = make_pool(check=False), make_pool(limit=DATA.nbytes, spill=True)
    source, gate = other.zeros(SHAPE, np.int32), make_gate()
    target, _in_the_way = pool.upload(DATA), pool.upload(DATA)
    with source.borrow() as array:
        other.finish()
        filled = cl.enqueue_fill_buffer(
            make_queue(), array.data, np.int32(7), 0, DATA.nbytes, [gate]
        )
        copying = start(lambda: target.copy_from(source, wait_for=[filled]))
        eventually(copying.done, 0.05)
        open_gate(gate)
        copying.result(30)
    assert (target.read() == 7).all()


def test_a_held_back_copy_does_not_hold_up_reads_in_its_sources_pool(pool, make_pool, make_gate):
    source, gate = make_pool().upload(DATA), make_gate()
    pool.empty_like(source).copy_from(source, wait_for=[gate])
    with must_not_wait_for(gate):
        assert_array_equal(source.read(), DATA)


def test_a_copy_across_contexts_does_not_wait_for_its_target(pool, make_pool, elsewhere, make_gate):
    other = make_pool(elsewhere)
    source, gate, target = other.upload(DATA), make_gate(), pool.empty(SHAPE, np.int32)
    with must_not_wait_for(gate):
        event = target.copy_from(source, wait_for=[gate])
    source.fill(0)
    assert sum(each.host.stats().pending_bytes for each in (pool, other)) >= DATA.nbytes
    open_gate(gate)
    assert eventually(lambda: has_ended(event))
    assert_array_equal(target.read(), DATA)


def test_a_spilled_source_of_another_pool_stays_spilled(pool, make_pool):
    other = make_pool(limit=DATA.nbytes, spill=True)
    sources, target = [other.upload(DATA + n) for n in range(3)], pool.empty((3, *SHAPE), "i4")
    for n, source in enumerate(sources):
        target[n] = source
    assert_array_equal(target.read(), [DATA, DATA + 1, DATA + 2])
    assert traffic(other)[1] == 0


def test_threads_copy_both_ways_between_pools_that_each_hold_one_buffer(make_pool):
    first, second = (make_pool(limit=DATA.nbytes, spill=True) for _ in range(2))

    def copy(here, there):
        source, target = here.upload(DATA), there.upload(DATA)
        for value in range(100):
            source.fill(value)
            target.copy_from(source)
            assert (target.read() == value).all()

    together(lambda: copy(first, second), lambda: copy(second, first))


@pytest.mark.parametrize("ending", ["spilled", "released"])
def test_a_source_keeps_its_memory_until_the_copy_is_among_its_readers(
    make_pool, make_gate, ending
):
    other, pool = make_pool(limit=DATA.nbytes, spill=True, check=False), make_pool(check=False)
    source, target, gate, intruders = other.upload(DATA), pool.empty(SHAPE, "i4"), make_gate(), []

    def intrude():
        if ending == "released":
            source.release()
        with contextlib.suppress(clmem.OutOfMemoryError):
            other.zeros(SHAPE, np.int32)

    def copy(*arguments):
        intruders.append(start(intrude))
        eventually(intruders[0].done, 0.2)
        return REAL["clEnqueueCopyBuffer"](*arguments)

    with intercept(clEnqueueCopyBuffer=copy):
        target.copy_from(source, wait_for=[gate])
    let_overtake(other.queue)
    open_gate(gate)
    intruders[0].result(30)
    assert_array_equal(target.read(), DATA)


def test_a_copy_that_is_refused_after_its_enqueue_is_still_among_its_sources_readers(
    make_pool, make_gate
):
    other, pool, gate = make_pool(check=False), make_pool(check=False), make_gate()
    source, target = other.upload(np.ones(SHAPE, np.int32)), pool.zeros(SHAPE, np.int32)
    pool.finish()
    other.finish()
    copies = []

    def copy(*arguments):
        copies.append(arguments)
        return REAL["clEnqueueCopyBuffer"](*arguments)

    def flush(queue):
        return -30 if copies else REAL["clFlush"](queue)

    with intercept(clEnqueueCopyBuffer=copy, clFlush=flush), pytest.raises(clmem.DeviceError):
        target.copy_from(source, wait_for=[gate])
    source.fill(7)
    let_overtake(other.queue)
    open_gate(gate)
    assert set(target.read().flat) == {1}


def test_a_copy_does_not_tie_its_sources_pool_to_the_targets_queue(pool, make_pool):
    other = make_pool()
    pool.empty(SHAPE, np.int32).copy_from(other.upload(DATA)).wait()
    assert engine_of(other).state.count_queues() == 1
    assert eventually(lambda: other.stats().idle_bytes == other.stats().reserved_bytes)


@pytest.mark.parametrize("refused", range(2))
@pytest.mark.parametrize("is_own", [True, False], ids=["overlapping", "another pool"])
def test_a_shortage_in_a_copy_between_tiles_corrupts_nothing(make_pool, is_own, refused):
    data, calls, name = (
        np.arange(5**4).reshape((5,) * 4),
        itertools.count(),
        "clEnqueueNDRangeKernel",
    )
    target = make_pool(check=False).upload(data)
    source = target if is_own else make_pool(check=False).upload(data)

    def copy(*arguments):
        return refuse(name, arguments) if next(calls) == refused else REAL[name](*arguments)

    with intercept(**{name: copy}):
        target[1:, 1:, 1:, 1:] = source[:-1, :-1, :-1, :-1]
    data[1:, 1:, 1:, 1:] = data[:-1, :-1, :-1, :-1].copy()
    assert_array_equal(target.read(), data)


def test_an_array_of_another_context_is_read_behind_all_on_its_queue(
    pool, elsewhere, recent_queues
):
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queue, gate = (
        cl.CommandQueue(elsewhere.context, properties=flag),
        cl.UserEvent(elsewhere.context),
    )
    recent_queues.append((queue, queue.context))
    array, target = cla.to_device(queue, DATA), pool.empty(SHAPE, np.int32)
    cl.enqueue_fill_buffer(queue, array.data, np.int32(5), 0, DATA.nbytes, [gate])
    copying = start(target.copy_from, array)
    eventually(copying.done, 0.05)
    open_gate(gate)
    copying.result(30)
    assert (target.read() == 5).all()


def test_a_copy_of_any_number_of_axes_is_one_command(pool):
    data, launches = np.arange(2**16, dtype=np.int16).reshape((2,) * 16), []
    index = (slice(None), slice(None, None, -1)) * 8
    view, target = pool.upload(data)[index], pool.empty_like(data)

    def launch(*arguments):
        launches.append(arguments)
        return REAL["clEnqueueNDRangeKernel"](*arguments)

    with on_the_device(), intercept(clEnqueueNDRangeKernel=launch):
        target.copy_from(view)
    assert len(launches) == 1
    assert_array_equal(target.read(), data[index])
