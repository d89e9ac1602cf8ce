"""The driver runs out of memory before the pool reaches its limit.

A device with its own memory says so at a buffer's first command, the other at its creation.
"""

import numpy as np
import pytest

import clmem

from ..support import KiB, open_gate
from .device import FAILED
from .world import DISCRETE

SIZE = 16 * KiB
COUNT = SIZE // 4
ONES = np.ones(COUNT, np.int32)

# Each is the first command on a new buffer, and leaves it full of ones.
FIRST_USES = {
    "fill": lambda pool, program, y: y.fill(1),
    "write": lambda pool, program, y: y.write(ONES),
    "write_async": lambda pool, program, y: y.write_async(ONES),
    "run": lambda pool, program, y: pool.run(program.set, COUNT, y, 1),
}


@pytest.fixture
def pool(world):
    world.capacity = 2 * SIZE
    with world.pool(check=False) as pool:
        yield pool
    assert world.shortages > 0


@pytest.fixture(params=FIRST_USES)
def ones(request, world, pool):
    def make():
        buffer = pool.empty(COUNT, np.int32)
        FIRST_USES[request.param](pool, world.program, buffer)
        return buffer

    return make


def fill_the_device(pool):
    """Return buffers that are too small to serve `ones`."""
    return [pool.zeros(COUNT // 4, np.int32) for _ in range(8)]


def test_idle_blocks_are_evicted(pool, ones):
    fill_the_device(pool)
    pool.finish()
    assert (ones().read() == 1).all()


def test_garbage_is_collected(pool, ones):
    cycle = fill_the_device(pool)
    cycle.append(cycle)
    del cycle
    assert (ones().read() == 1).all()


def test_hooks_are_called_for_as_long_as_they_help(pool, ones):
    cache = fill_the_device(pool)
    pool.on_pressure(lambda shortfall: cache.pop().release())
    assert (ones().read() == 1).all()
    assert len(cache) == 4


def test_pending_blocks_are_waited_for_and_not_freed_early(world, pool, ones):
    gate = world.gate()
    for buffer in fill_the_device(pool):
        buffer.fill(2, wait_for=[gate])
        buffer.release()
    world.rescue = lambda: open_gate(gate)
    assert (ones().read() == 1).all()


def test_a_full_device_raises_out_of_memory_and_the_pool_goes_on(world, pool, ones):
    held = fill_the_device(pool)
    with pytest.raises(clmem.OutOfMemoryError, match="The driver said") as caught:
        ones()
    assert caught.value.requested == SIZE
    assert not any(buffer.read().any() for buffer in held)
    del held
    assert (ones().read() == 1).all()


def test_a_resize_that_the_driver_refuses_changes_nothing(world, pool):
    buffer = pool.upload(ONES)
    with pytest.raises(clmem.OutOfMemoryError):
        buffer.resize(2 * COUNT)
    assert np.array_equal(buffer.read(), ONES)
    assert pool.stats().live_bytes == SIZE


def test_room_for_growth_does_not_make_a_resize_fail(world, pool):
    world.capacity = 2 * SIZE + 4
    buffer = pool.upload(ONES)
    buffer.resize(COUNT + 1)
    assert np.array_equal(buffer[:COUNT].read(), ONES)


def test_rounding_does_not_make_an_allocation_fail(world, pool):
    world.capacity = SIZE + 4
    assert not pool.zeros(COUNT + 1, np.int32).read().any()


@pytest.mark.parametrize("kind", [DISCRETE])
def test_transfers_go_on_when_nothing_can_be_pinned(world, pool):
    world.pinned_capacity = 0
    array = np.arange(2 * COUNT, dtype=np.int32)
    assert np.array_equal(pool.upload(array).read(), array)
    with pytest.raises(clmem.OutOfMemoryError, match="pinned.*The driver said"):
        pool.host.empty(COUNT, np.int32)
    assert pool.host.stats().reserved_bytes == world.held_bytes(pinned=True) == 0


@pytest.mark.parametrize("kind", [DISCRETE])
def test_a_small_write_waits_when_nothing_can_be_pinned(world, pool):
    gate, array, buffer = world.gate(), ONES.copy(), pool.empty(COUNT, np.int32)
    world.pinned_capacity, world.rescue = 0, lambda: open_gate(gate)
    buffer.write(array, wait_for=[gate])
    assert gate.status == 0
    array[...] = -1
    assert np.array_equal(buffer.read(), ONES)


@pytest.mark.parametrize("kind", [DISCRETE])
def test_a_refusal_to_pin_climbs_the_ladder(world, pool):
    world.pinned_capacity = 2 * SIZE
    cache = [pool.host.copy(ONES), pool.host.copy(ONES)]
    pool.host.on_pressure(lambda shortfall: cache.pop())
    assert not pool.host.zeros(2 * COUNT, np.int32).any()
    assert cache == []


def test_a_gate_that_fails_while_memory_is_sought_is_kept_out_of_the_wait_list(world, pool):
    cache, gate = fill_the_device(pool), world.gate()

    def give_up(shortfall):
        gate.set_status(FAILED)
        cache.clear()

    pool.on_pressure(give_up)
    with pytest.raises(clmem.DeviceError, match="failed with status"):
        pool.empty(COUNT, np.int32).fill(1, wait_for=[gate])


def test_a_pool_spills_when_the_driver_is_full_below_the_limit(world):
    world.capacity = 3 * SIZE
    with world.pool(spill=True, check=False) as pool:
        buffers = [pool.upload(ONES * number) for number in range(9)]
        for buffer in buffers:
            pool.run(world.program.add, COUNT, buffer, 1)
        assert [set(buffer.read()) for buffer in buffers] == [{n + 1} for n in range(9)]
        assert pool.stats().spilled_bytes >= 6 * SIZE


@pytest.mark.parametrize("spill", [False, True], ids=["refit", "spill"])
@pytest.mark.parametrize("command", ["read", "write"], ids=["copy out", "copy back"])
def test_a_move_that_fails_on_the_device_loses_nothing(world, spill, command):
    with world.pool(limit=2 * SIZE, spill=spill, check=False) as pool:
        buffer, target = pool.zeros(COUNT + COUNT // 2, np.int32), pool.empty(8, np.int32)
        buffer.resize(COUNT // 2)
        buffer.fill(7)
        world.fails_next = command
        with pytest.raises(clmem.DeviceError):
            pool.empty(2 * SIZE if spill else SIZE, np.uint8).release()
            target.copy_from(buffer[:8])
            target.read()
        assert world.fails_next is None
        pool.run(world.program.add, 8, buffer, 0)
        pool.empty(2 * SIZE if spill else SIZE, np.uint8).release()
        assert set(buffer.read()) == {7}


def test_a_host_copy_is_unpinned_only_once_it_is_whole(world):
    world.eagerness = 0
    with world.pool(limit=8 * SIZE, host_limit=8 * SIZE, spill=True, check=False) as pool:
        buffers = [pool.upload(ONES * number) for number in range(8)]
        pool.finish()
        # The second of these starts to save a third buffer early.
        held = [pool.empty(COUNT, np.int32) for _ in range(2)]
        pool.host.empty(8 * SIZE, np.uint8)
        held.append(pool.empty(COUNT, np.int32))
        assert [set(buffer.read()) for buffer in buffers] == [{number} for number in range(8)]
