"""The housekeeper lets go of finished work whether callbacks come at once, late or never."""

import weakref

import numpy as np
import pytest

from ..support import SOURCE, eventually, open_gate
from .world import World


@pytest.fixture(params=["prompt", "late", "never"])
def world(request, kind):
    world = World(kind, has_housekeeper=True)
    world.device.callback_mode = request.param
    world.device.eagerness = 0.7
    yield world
    world.device.deliver_callbacks()
    world.assert_clean()


def test_finished_work_is_let_go_of_with_no_further_call(world):
    device, gate = world.device, world.gate()
    with world.pool(check=False) as pool:
        kernel = pool.build(SOURCE).add
        arrays = []
        for queue in (pool.queue, world.queue(out_of_order=True)):
            array = np.ones(256, np.int32)
            with pool.empty(256, np.int32, queue=queue) as buffer:
                buffer.write_async(array, wait_for=[gate])
                # Nothing flushes this launch but the housekeeper.
                pool.run(kernel, 256, buffer, 1)
            arrays.append(weakref.ref(array))
        del array
        pool.trim()
        assert eventually(lambda: device.callbacks_set == 2)
        assert device.held_bytes() == 2048
        assert all(array() is not None for array in arrays)

        open_gate(gate)
        assert eventually(lambda: device.held_bytes() == 0)
        assert eventually(lambda: all(array() is None for array in arrays))


def test_a_callback_for_earlier_work_frees_nothing_that_is_busy_again(world):
    device, first, second = world.device, world.gate(), world.gate()
    with world.pool(check=False) as pool:
        with pool.empty(256, np.int32) as buffer:
            buffer.fill(1, wait_for=[first])
        assert eventually(lambda: pool.stats().pending_bytes and device.callbacks_set)
        with pool.empty(256, np.int32) as buffer:
            buffer.fill(2, wait_for=[second])
            out = np.zeros(256, np.int32)
            buffer.read_async(out)
        pool.trim()
        open_gate(first)
        assert eventually(lambda: len(device.commands) == 2)
        device.deliver_callbacks()
        assert eventually(world.clmem.housekeeper.messages.empty)
        assert pool.stats().pending_bytes == device.held_bytes() == 1024

        open_gate(second)
        assert eventually(lambda: device.held_bytes() == 0)
        # What was read shows once its event is dropped, which may follow the memory's release.
        assert eventually(lambda: (out == 2).all())


def test_a_dropped_pool_frees_its_memory_once_its_work_ends(world):
    pool, gate = world.pool(check=False), world.gate()
    pool.empty(256, np.int32).write_async(pool.host.zeros(256, np.int32), wait_for=[gate])
    del pool
    assert eventually(lambda: world.device.callbacks_set)
    assert world.device.held_bytes() == 1024

    open_gate(gate)
    assert eventually(lambda: not world.device.memories)
