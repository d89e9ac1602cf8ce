"""From the first loan on, lent memory is safe with nothing declared."""

import sys
import threading
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal
from pyopencl import enqueue_map_buffer, enqueue_nd_range_kernel

import clmem
from clmem.devices import default_queue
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
from ..isolated import isolated
from ..support import SOURCE, books_of, eventually, has_ended, open_gate, unwatched
from ..survival import collector_off, must_not_wait_for

pytestmark = plain_builds

C_FILL = unwatched(cl._cl._enqueue_fill_buffer)
RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)


@pytest.fixture(autouse=True)
def _with_fences_alone(monkeypatch):
    """PoCL's count of references would protect a block even from a queue that clmem missed."""
    change_traits(monkeypatch, counts_commands=False)


def kernel(context, name="set"):
    return cl.Kernel(cl.Program(context, SOURCE).build(), name)


def assert_next_owner_is_spared(pool, gate, late):
    new, scribbled = scribble(pool, pool.queue)
    open_gate(gate)
    late.wait()
    assert (contents(pool.queue, new, [scribbled]) == JUNK).all()


@isolated
def test_pyopencl_is_watched_from_the_first_loan_and_no_sooner():
    def is_watched():
        return hasattr(cl.CommandQueue(queue.context), "_clmem_seen")

    queue = default_queue()
    pool, older = clmem.Pool(queue), cl.CommandQueue(queue.context)
    with cl.CommandQueue(queue.context) as ended:
        pass
    pool.build(SOURCE).add(4, pool.zeros(4, np.int32), 1)
    pool.empty(4, np.int32).copy_from(cla.zeros(queue, 4, np.int32))
    pool.finish()
    assert not is_watched()
    lent, gate = pool(NBYTES), cl.UserEvent(queue.context)
    assert is_watched() and ended is not None
    late = C_FILL(older, lent, np.int32(1), 0, NBYTES, [gate])
    del lent
    assert_next_owner_is_spared(pool, gate, late)


@pytest.mark.parametrize("made", ["before the loan", "after the loan"])
@pytest.mark.parametrize("use", ["kernel", "name imported earlier", "fill", "C code"])
def test_a_queue_that_nobody_declared_is_waited_for(pool, make_queue, make_gate, made, use):
    other = make_queue() if made == "before the loan" else None
    lent, gate, put = pool(NBYTES), make_gate(), kernel(pool.context)
    other = other or make_queue()
    if use == "kernel":
        late = put(other, (COUNT,), None, lent, np.int32(1), wait_for=[gate])
    elif use == "name imported earlier":
        put.set_args(lent, np.int32(1))
        late = enqueue_nd_range_kernel(other, put, (COUNT,), None, wait_for=[gate])
    else:
        enqueue = cl.enqueue_fill_buffer if use == "fill" else C_FILL
        late = enqueue(other, lent, np.int32(1), 0, NBYTES, [gate])
    del lent
    assert_next_owner_is_spared(pool, gate, late)


def test_a_queue_that_c_code_made_is_seen_at_its_first_use(pool, make_gate):
    lent, gate, other = pool(NBYTES), make_gate(), cl.CommandQueue.__new__(cl.CommandQueue)
    unwatched(cl.CommandQueue.__init__)(other, pool.context)
    late = fill(other, lent, 1, [gate])
    del lent
    assert_next_owner_is_spared(pool, gate, late)


def test_a_dropped_queue_is_forgotten_by_all_pools_that_know_it(make_pool, make_queue):
    pools = [make_pool(), make_pool()]
    lent = [pool(8) for pool in pools]
    dropped = make_queue()
    assert [engine_of(pool).state.count_queues() for pool in pools] == [3, 3]
    del dropped, lent
    for pool in pools:
        state = engine_of(pool).state
        assert eventually(lambda pool=pool, state=state: pool.stats() and state.count_queues() == 2)


USES = {
    "fill": lambda queue, old: fill(queue, old, 666),
    "write": lambda queue, old: cl.enqueue_copy(queue, old, DATA),
    "read": lambda queue, old: cl.enqueue_copy(queue, DATA.copy(), old),
    "copy": lambda queue, old: cl.enqueue_copy(queue, old, plain_buffer(queue.context)),
    "map": lambda queue, old: enqueue_map_buffer(queue, old, cl.map_flags.WRITE, 0, 4, "i4"),
    "kernel": lambda queue, old: kernel(queue.context)(queue, (4,), None, old, np.int32(666)),
    "set_arg": lambda queue, old: kernel(queue.context).set_arg(arg_index=0, arg=old),
    "array": lambda queue, old: cla.Array(queue, 4, np.int32, data=old).__iadd__(666),
    "migrate": lambda queue, old: cl.enqueue_migrate_mem_objects(queue, [old]),
    "slice": lambda queue, old: old[:4],
    "image": lambda queue, old: cl.create_image(queue.context, 1, RGBA, (4,), buffer=old),
}


@pytest.mark.parametrize("use", USES)
def test_a_released_buffer_never_reaches_the_next_owner(pool, use):
    old = pool(NBYTES)
    old.release()
    new = lend_data(pool)
    with pytest.raises(clmem.ReleasedError, match="released"):
        USES[use](pool.queue, old)
    assert_array_equal(contents(pool.queue, new), DATA)


def test_nor_does_an_argument_that_was_set_before_its_release(pool):
    put = kernel(pool.context)
    put.set_args(pool(NBYTES), np.int32(666))
    new = lend_data(pool)
    with pytest.raises(clmem.ReleasedError, match=r"set\(\): argument 1 was released or dropped"):
        cl.enqueue_nd_range_kernel(pool.queue, put, (COUNT,), None)
    assert_array_equal(contents(pool.queue, new), DATA)
    put.set_arg(0, other := plain_buffer(pool.context))
    cl.enqueue_nd_range_kernel(pool.queue, put, (COUNT,), None)
    assert (contents(pool.queue, other) == 666).all()


def test_copies_fills_and_maps_end_where_the_request_does(pool):
    source, target, queue = pool(4000), pool(8000), pool.queue
    cl.enqueue_fill_buffer(queue, target, np.int32(9), 0, 8000)
    cl.enqueue_fill_buffer(queue, source, np.int32(1), 0, 4000)
    cl.enqueue_copy(queue, target, source)
    assert contents(queue, target).tolist() == [1] * 1000 + [9] * 1000
    for too_far in (
        partial(cl.enqueue_fill_buffer, queue, source, np.int32(1), 4, 4000),
        partial(cl.enqueue_copy, queue, source, target, byte_count=4004),
        partial(enqueue_map_buffer, queue, source, cl.map_flags.READ, 0, 1001, np.int32),
    ):
        with pytest.raises(cl.LogicError, match="needs 4004 bytes of a buffer of 4000"):
            too_far()


def test_so_does_an_image(pool, needs_images):
    with pytest.raises(cl.LogicError, match="needs 4016 bytes of a buffer of 4000"):
        cl.create_image(pool.context, 1, RGBA, (251,), buffer=pool(4000))


@pytest.mark.parametrize("alias", ["second wrapper", "image", "wrapper of a sub-region"])
def test_an_alias_holds_the_block(pool, needs_images, alias):
    lent = lend_data(pool)
    if alias == "image":
        held = cl.create_image(pool.context, 1, RGBA, (NBYTES // 16,), buffer=lent)
    else:
        lent = lent if alias == "second wrapper" else lent[:]
        held = cl.Buffer.from_int_ptr(lent.int_ptr)
    del lent
    scribble(pool, pool.queue)[1].wait()
    assert pool.active_blocks == 1
    if alias != "image":
        assert_array_equal(contents(pool.queue, held), DATA)
    held.release()
    assert eventually(lambda: pool.active_blocks == 0)


@pytest.mark.parametrize("work", ["arrays", "buffers", "apply"])
@pytest.mark.parametrize("stuck_one", ["another", "the pool's", "the pool's, before the other"])
def test_a_queue_that_is_held_back_hangs_nothing(pool, make_queue, make_gate, stuck_one, work):
    other = None if "before" in stuck_one else make_queue()
    stuck, gate = other if stuck_one == "another" else pool.queue, make_gate()
    cl.enqueue_barrier(stuck, [gate])
    for _ in range(20):
        kept = pool(4000)
        cl.enqueue_fill_buffer(stuck, kept, np.int32(1), 0, 4000)
    free = pool.queue if stuck_one == "another" else other or make_queue()
    x = cla.to_device(free, np.ones(1000, np.float32), allocator=pool)
    with must_not_wait_for(gate):
        for _ in range(30):
            if work == "arrays":
                assert (x + x).get()[0] == 2
            else:
                buffer = pool.upload(x.get(), queue=free)
                result = pool.apply(abs, buffer) if work == "apply" else buffer
                assert result.read()[0] == 1


def test_nor_does_it_hang_finish_or_close(pool, make_queue, make_gate, set_clock):
    stuck, gate = make_queue(), make_gate()
    cl.enqueue_barrier(stuck, [gate])
    fill(pool.queue, pool(NBYTES), 1)
    pool.queue.finish()
    set_clock(10)
    with must_not_wait_for(gate):
        pool.finish()
        assert pool.stats().pending_bytes == NBYTES
        pool.close()
    open_gate(gate)
    assert eventually(lambda: not pool.stats().reserved_bytes)


def test_the_blocks_that_pile_up_count_towards_the_limit(make_pool, make_queue, make_gate):
    pool, stuck, gate = make_pool(limit=20 * NBYTES), make_queue(), make_gate()
    cl.enqueue_barrier(stuck, [gate])
    for count in range(1, 21):
        fill(pool.queue, pool(NBYTES), 1).wait()
        assert pool.stats().pending_bytes == count * NBYTES
    at_the_limit = fill(pool.queue, pool(NBYTES), 1)
    give_time(at_the_limit)
    assert not has_ended(at_the_limit)
    assert pool.stats().peak_reserved_bytes == 20 * NBYTES


@pytest.mark.parametrize("use", ["fill", "kernel", "run", "copy_from", "declared C code"])
def test_a_later_queue_waits_if_it_uses_a_block_that_was_lent_busy(
    pool, make_queue, make_gate, use
):
    target, gate = plain_buffer(pool.context), make_gate()
    copy(pool.queue, target, lend_data(pool), [gate])
    new, later = pool(NBYTES), make_queue()
    if use == "fill":
        event = fill(later, new, JUNK)
    elif use == "kernel":
        event = kernel(pool.context)(later, (COUNT,), None, new, np.int32(JUNK))
    elif use == "run":
        event = pool.run(pool.build(SOURCE).set, COUNT, new, JUNK, queue=later)
    elif use == "copy_from":
        source = cla.Array(later, COUNT, np.int32, data=new)
        event = pool.empty(COUNT, np.int32, queue=later).copy_from(source)
    else:
        pool.add_queue(later)
        event = C_FILL(later, new, np.int32(JUNK), 0, NBYTES, None)
    give_time(event)
    assert not has_ended(event)
    open_gate(gate)
    assert_array_equal(contents(pool.queue, target), DATA)


def test_finish_waits_for_other_codes_work_on_the_pools_queue(make_pool, make_gate):
    pool, gate = make_pool(check=False), make_gate()
    filled = fill(pool.queue, lent := pool(NBYTES), 1, [gate])
    threading.Timer(0.2, open_gate, [gate]).start()
    pool.finish()
    assert has_ended(filled) and lent.size == NBYTES


def python_calls(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize("installs", [False, True], ids=["allocator=pool", "install"])
def test_a_round_on_arrays_enters_none_of_clmems_python(make_pool, install, monkeypatch, installs):
    monkeypatch.setenv("CLMEM_CHECK", "0")
    pool = make_pool()
    queue, allocator = pool.queue, None if installs else pool
    if installs:
        install(all_buffers=True)

    def one_round():
        x = cla.to_device(queue, DATA[:1000], allocator=allocator)
        (x + x).copy().get()
        x.data.release()

    one_round()
    with collector_off():
        files = {code.co_filename for code in python_calls(one_round)}
    assert cla.__file__ in files
    assert not [name for name in files if name.startswith(clmem.__path__[0])]


def test_no_python_runs_between_a_kernels_arguments_and_its_launch(make_pool):
    pool = make_pool(check=False)
    lent, put, unseen = pool(NBYTES), kernel(pool.context), cl.CommandQueue.__new__(cl.CommandQueue)
    unwatched(cl.CommandQueue.__init__)(unseen, pool.context)
    with collector_off():
        calls = python_calls(partial(put, unseen, (COUNT,), None, lent, np.int32(1)))
    assert calls[-1].co_name.startswith("enqueue_knl")
    assert engine_of(pool).state.count_queues() == 2
    unseen.finish()


def test_a_command_that_finds_no_memory_is_tried_again_without_the_cache(pool):
    class Events:
        """pyopencl reads a wait list inside its call."""

        def __iter__(self):
            if books_of(pool).reserved:
                raise cl.MemoryError("no room")
            return iter([])

        def __len__(self):
            return 0

    held = pool(8)
    with pytest.raises(cl.MemoryError):
        cl._cl._enqueue_marker_with_wait_list(pool.queue, Events())
    del held
    pool.finish()
    assert isinstance(cl._cl._enqueue_marker_with_wait_list(pool.queue, Events()), cl.Event)
