"""A plain buffer belongs to no queue, so its block is one that nothing uses or holds."""

from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal
from pyopencl.tools import ImmediateAllocator, MemoryPool

from clmem.memory.settings import switch

from ..conftest import change_traits
from ..hazards import DATA, JUNK, NBYTES, contents, copy, fill, plain_buffer, plain_builds
from ..support import eventually, has_ended, open_gate, unwatched

pytestmark = plain_builds

F = cl.mem_flags
WRAP_UNSEEN = unwatched(cl.Buffer.from_int_ptr)
RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)
PEEK = """
kernel void peek(read_only image1d_buffer_t image, global int4 *y) {
    y[get_global_id(0)] = read_imagei(image, (int) get_global_id(0));
}
"""


unchecked = pytest.mark.skipif(switch("check"), reason="check mode poisons what returns")


@pytest.fixture(params=["as the driver is", "with fences alone"])
def installation(request, install, monkeypatch):
    if request.param == "with fences alone":
        change_traits(monkeypatch, counts_commands=False)
    return install(all_buffers=True)


@pytest.fixture
def gate(make_gate):
    """Named before `installation`, it is one that clmem has not seen, as if C code had made it."""
    return make_gate()


def with_data(context, data=DATA):
    return cl.Buffer(context, F.READ_WRITE | F.COPY_HOST_PTR, hostbuf=data)


def junk(context):
    return with_data(context, np.full_like(DATA, JUNK))


def overwrite_free_blocks(installation):
    (pool,) = installation.pools
    pool.finish()
    return [junk(pool.context) for _ in range(3)] + [cla.to_device(pool.queue, 0 * DATA)]


def test_a_loop_reuses_its_blocks(installation, make_queue, request):
    if switch("check") and "fences alone" in request.node.name:
        pytest.skip("PoCL still counts commands, so the read of a guard looks like another holder")
    queue = make_queue()
    for step in range(200):
        assert_array_equal(contents(queue, with_data(queue.context, DATA + step)), DATA + step)
    assert installation.pools[0].stats().driver_allocations < 100


@pytest.mark.parametrize("earlier", ["plain", "array"])
@pytest.mark.parametrize("queues", [1, 2])
def test_a_busy_block_is_not_taken_and_nothing_waits_for_it(
    gate, installation, make_queue, earlier, queues
):
    queue = [make_queue() for _ in range(queues)][-1]
    source = with_data(queue.context) if earlier == "plain" else cla.to_device(queue, DATA).data
    target = plain_buffer(queue.context)
    copied = copy(queue, target, source, [gate])
    del source
    others = [junk(queue.context) for _ in range(3)]
    assert not has_ended(copied)
    open_gate(gate)
    assert_array_equal(contents(queue, target), DATA)
    assert (contents(queue, others[0]) == JUNK).all()


def test_busy_blocks_are_not_taken_however_many_arrays_have_left(gate, installation, make_queue):
    first, second = make_queue(), make_queue()
    busy = set()
    for _ in range(30):
        fill(second, data := cla.empty(first, NBYTES, np.uint8).data, JUNK, [gate])
        busy.add(data.int_ptr)
    del data
    assert plain_buffer(first.context).int_ptr not in busy


def test_an_array_does_not_take_a_busy_plain_block(gate, installation, make_queue):
    queue = make_queue()
    source = with_data(queue.context)
    address = source.int_ptr
    fill(queue, source, JUNK, [gate])
    del source
    assert cla.empty(queue, NBYTES, np.uint8).data.int_ptr != address


def test_first_contents_are_in_place_on_return(installation, make_queue, make_gate):
    stuck, data = make_queue(), DATA.copy()
    cl.enqueue_marker(stuck, [make_gate()])
    buffer = with_data(stuck.context, data)
    data[:] = JUNK
    assert_array_equal(contents(make_queue(), buffer), DATA)


@pytest.mark.parametrize("wrap", [WRAP_UNSEEN, None], ids=["C code", "from_int_ptr"])
def test_a_block_that_other_code_has_retained_is_left_to_it(installation, make_queue, wrap):
    queue = make_queue()
    buffer = with_data(queue.context)
    retained = (wrap or cl.Buffer.from_int_ptr)(buffer.int_ptr)
    buffer.release()
    overwrite_free_blocks(installation)
    assert_array_equal(contents(queue, retained)[: DATA.size], DATA)


def test_a_block_is_not_reused_under_a_command_of_a_holder_that_has_gone(
    installation, make_queue, make_gate
):
    queue, gate = make_queue(), make_gate()
    buffer = with_data(queue.context)
    retained = WRAP_UNSEEN(buffer.int_ptr)
    del buffer
    installation.pools[0].finish()
    late = fill(queue, retained, JUNK, [gate])
    del retained
    new = with_data(queue.context)
    open_gate(gate)
    assert_array_equal(contents(queue, new, [late]), DATA)


@pytest.mark.parametrize("kind", ["plain", "array", "MemoryPool"])
@pytest.mark.parametrize("other_queue", ["older", "newer"])
def test_a_queue_that_is_held_back_holds_up_no_other(
    installation, make_queue, make_gate, kind, other_queue
):
    stuck = make_queue()
    free = make_queue() if other_queue == "older" else None
    allocate = {
        "plain": lambda: plain_buffer(stuck.context),
        "array": lambda: cla.Array(stuck.context, NBYTES, np.uint8).data,
        "MemoryPool": partial(MemoryPool(ImmediateAllocator(stuck)), NBYTES),
    }[kind]
    allocate().release()
    earlier = [allocate(), allocate()]
    cl.enqueue_marker(stuck, [make_gate()])
    earlier.pop()
    free = free or make_queue()
    for _ in range(30):
        filled = fill(free, allocate(), JUNK)
        free.flush()
        assert eventually(partial(has_ended, filled), 5)


@unchecked
def test_a_plain_buffer_takes_no_arrays_block_that_is_retained(installation, make_queue):
    queue = make_queue()
    array = cla.to_device(queue, DATA)
    retained = WRAP_UNSEEN(array.data.int_ptr)
    del array
    overwrite_free_blocks(installation)
    assert_array_equal(contents(queue, retained), DATA)


def test_a_sub_region_and_a_mapping_hold_their_blocks(installation, make_queue):
    queue = make_queue()
    region = with_data(queue.context)[:]
    access = cl.map_flags.READ
    mapped, _ = cl.enqueue_map_buffer(queue, with_data(queue.context), access, 0, DATA.shape, "i4")
    overwrite_free_blocks(installation)
    assert_array_equal(contents(queue, region), DATA)
    assert_array_equal(mapped, DATA)


@pytest.mark.parametrize("kind", ["plain", "array", "allocator=pool"])
def test_an_image_holds_its_block_until_it_is_dropped(
    installation, make_queue, make_pool, needs_images, kind
):
    queue = make_queue()
    own = make_pool(queue) if kind == "allocator=pool" else None
    target = plain_buffer(queue.context)
    buffer = with_data(queue.context) if kind == "plain" else cla.to_device(queue, DATA, own).data
    image = cl.create_image(queue.context, F.READ_ONLY, RGBA, (NBYTES // 16,), buffer=buffer)
    del buffer
    overwrite_free_blocks(installation)
    cla.to_device(queue, 0 * DATA, own)
    cl.Program(queue.context, PEEK).build().peek(queue, (NBYTES // 16,), None, image, target)
    assert_array_equal(contents(queue, target), DATA)
    del image, target
    assert eventually(lambda: not (own or installation.pools[0]).active_blocks)


def test_busy_blocks_that_pile_up_stay_pending(installation, make_queue, make_gate):
    queue, gate = make_queue(), make_gate()
    targets = [plain_buffer(queue.context) for _ in range(40)]
    for step, target in enumerate(targets):
        copy(queue, target, with_data(queue.context, DATA + step), [gate])
    assert installation.pools[0].stats().pending_bytes == 40 * NBYTES
    open_gate(gate)
    for step, target in enumerate(targets):
        assert_array_equal(contents(queue, target), DATA + step)


def test_idle_blocks_go_back_beside_a_stuck_queue(installation, make_queue, make_gate, set_clock):
    set_clock(10)
    queue = make_queue()
    held = with_data(queue.context)
    with_data(queue.context).release()
    (pool,) = installation.pools
    pool.finish()
    fill(queue, held, JUNK, [make_gate()])
    queue.flush()
    assert eventually(lambda: pool.stats().reserved_bytes == NBYTES)
    assert junk(queue.context).size == NBYTES
