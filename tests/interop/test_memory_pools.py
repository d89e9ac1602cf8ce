"""Under ``install(all_buffers=True)``, clmem serves pyopencl's own allocators and pools."""

import random
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal
from pyopencl.tools import DeferredAllocator, ImmediateAllocator, MemoryPool, PooledBuffer

from clmem.interop.tally import left_to_driver

from ..hazards import DATA, NBYTES, contents, copy, plain_buffer, plain_builds, scribble
from ..support import open_gate

pytestmark = plain_builds

ALLOCATORS = {
    "immediate": ImmediateAllocator,
    "deferred": lambda queue: DeferredAllocator(queue.context),
    "pool": lambda queue: MemoryPool(ImmediateAllocator(queue)),
}


@pytest.mark.parametrize("kind", ALLOCATORS)
@pytest.mark.parametrize("made", ["before", "after"])
def test_its_buffers_come_from_clmem_until_uninstall(install, make_queue, kind, made):
    queue = make_queue()
    allocator = ALLOCATORS[kind](queue) if made == "before" else None
    with install(all_buffers=True) as installation:
        allocator = allocator or ALLOCATORS[kind](queue)
        x = cla.to_device(queue, DATA, allocator=allocator)
        doubled = x + x
        assert (allocator(0) is None) == (kind != "pool")
        with pytest.raises(TypeError):
            allocator(1.5)
    later = allocator(size=NBYTES)
    assert installation.pools[0].active_bytes == 2 * NBYTES <= 2 * later.size
    assert_array_equal(doubled.get(), 2 * DATA)


def test_a_memory_pool_no_longer_reuses_under_another_queue(install, make_queue, make_gate):
    first, second, gate = make_queue(), make_queue(), make_gate()
    pool, target = ALLOCATORS["pool"](first), plain_buffer(first.context)
    install(all_buffers=True)
    copy(second, target, cla.to_device(first, DATA, allocator=pool).data, [gate])
    scribble(pool, first)
    open_gate(gate)
    assert_array_equal(contents(second, target), DATA)


def test_a_memory_pools_buffer_passes_for_a_pooled_buffer(install, make_queue):
    queue = make_queue()
    install(all_buffers=True)
    buffer = MemoryPool(ImmediateAllocator(queue, cl.mem_flags.READ_ONLY)).allocate(np.int64(1000))
    assert isinstance(buffer, PooledBuffer)
    assert (buffer.size, buffer.flags) == (1000, cl.mem_flags.READ_ONLY)
    buffer.bind_to_queue(queue)
    buffer.unbind_from_queue()
    buffer.release()
    with pytest.raises(cl.LogicError):
        buffer.release()


def counters_along_a_program(queue, seed):
    pool, live, choices = MemoryPool(ImmediateAllocator(queue), 2), [], random.Random(seed)
    for step in range(200):
        chance = choices.random()
        if step == 150:
            pool.stop_holding()
        elif chance < 0.03:
            pool.free_held()
        elif chance < 0.55 or not live:
            live.append(pool(choices.randint(1, 3000)))
        elif chance < 0.8:
            live.pop(choices.randrange(len(live))).release()
        else:
            del live[0]
        yield pool.active_blocks, pool.active_bytes, pool.held_blocks, pool.managed_bytes


@pytest.mark.parametrize("seed", range(3))
def test_a_memory_pools_counters_are_what_they_would_be(install, make_queue, seed):
    queue = make_queue()
    expected = list(counters_along_a_program(queue, seed))
    install(all_buffers=True)
    assert list(counters_along_a_program(queue, seed)) == expected


def test_free_held_gives_the_memory_back(install, make_queue):
    installation, pool = install(all_buffers=True), ALLOCATORS["pool"](make_queue())
    pool(NBYTES).release()
    installation.pools[0].finish()
    pool.free_held()
    assert installation.pools[0].stats().reserved_bytes == 0


def test_a_pool_of_pinned_memory_is_left_to_the_driver(install, make_queue):
    install(all_buffers=True)
    left_to_driver.clear()
    pool = MemoryPool(ImmediateAllocator(make_queue(), cl.mem_flags.ALLOC_HOST_PTR))
    buffer = pool(1000)
    assert (type(buffer), pool.active_blocks, pool.held_blocks) == (PooledBuffer, 1, 0)
    assert left_to_driver.totals() == {"ALLOC_HOST_PTR": (1, 1000)}


def test_a_dropped_allocator_is_let_go_and_a_kept_one_is_not(install, make_queue):
    class OwnPool(MemoryPool):
        pass

    queue = make_queue()
    install(all_buffers=True)
    kept, dropped = (OwnPool(ImmediateAllocator(queue)) for _ in range(2))
    kept(8), dropped(8)
    dropped = weakref.ref(dropped)
    DeferredAllocator(queue.context)(8)
    assert (dropped(), kept.held_blocks) == (None, 1)


def test_a_dropped_pool_that_keeps_memory_of_its_own_goes_at_once(install, make_queue):
    class OwnPool(MemoryPool):
        pass

    queue = make_queue()
    installation = install(all_buffers=True)
    for _ in range(10):  # The next pool may well get the same address.
        pinned = OwnPool(ImmediateAllocator(queue, cl.mem_flags.ALLOC_HOST_PTR))
        pinned(8)
        pinned = weakref.ref(pinned)
        assert pinned() is None
        OwnPool(ImmediateAllocator(queue))(8)
    assert installation.pools[0].stats().allocations == 10
