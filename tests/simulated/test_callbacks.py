"""The worker lets go of finished work whether callbacks come at once, late, or not at all."""

import weakref

import numpy as np
import pytest

from clmem.background.visits import needs_polling, visit

from ..support import eventually, open_gate
from .world import CALLBACK_CASES, World


@pytest.fixture(params=CALLBACK_CASES, ids="-".join)
def world(request, set_clock):
    kind, callbacks = request.param
    # The slow looks are only for callbacks that are late or lost.
    set_clock(25 if callbacks in ("late", "never") else 0.01)
    with World(kind, has_worker=True) as world:
        world.callback_mode, world.eagerness = callbacks, 1
        yield world
        world.deliver_callbacks()
        assert eventually(lambda: not world.leaks())


def test_finished_work_is_let_go_of_with_no_further_call(world):
    gate = world.gate()
    with world.pool(check=False) as pool:
        kernel = world.program.add
        arrays = []
        for queue in (pool.queue, world.queue(out_of_order=True)):
            array = np.ones(256, np.int32)
            with pool.empty(256, np.int32, queue=queue) as buffer:
                buffer.write_async(array, wait_for=[gate])
                # Nothing flushes this launch but the worker.
                pool.run(kernel, 256, buffer, 1)
            arrays.append(weakref.ref(array))
        del array
        pool.trim()
        assert eventually(lambda: world.follows(2))
        assert world.held_bytes() == 2048
        assert all(array() is not None for array in arrays)

        open_gate(gate)
        assert eventually(lambda: world.held_bytes() == 0)
        assert eventually(lambda: all(array() is None for array in arrays))


def test_a_callback_for_earlier_work_frees_nothing_that_is_busy_again(world):
    first, second = world.gate(), world.gate()
    with world.pool(check=False) as pool:
        with pool.empty(256, np.int32) as buffer:
            buffer.fill(1, wait_for=[first])
        assert eventually(lambda: pool.stats().pending_bytes and world.follows(1))
        with pool.empty(256, np.int32) as buffer:
            buffer.fill(2, wait_for=[second])
            out = np.zeros(256, np.int32)
            buffer.read_async(out)
        pool.trim()
        open_gate(first)
        assert eventually(lambda: len(world.commands) == 2)
        world.deliver_callbacks()
        for state in world.states():
            visit(state)
        assert pool.stats().pending_bytes == world.held_bytes() == 1024

        open_gate(second)
        assert eventually(lambda: world.held_bytes() == 0)
        # What was read shows once its event is dropped, which may follow the memory's release.
        assert eventually(lambda: (out == 2).all())


def test_a_dropped_pool_frees_its_memory_once_its_work_ends(world):
    pool, gate = world.pool(check=False), world.gate()
    pool.empty(256, np.int32).write_async(pool.host.zeros(256, np.int32), wait_for=[gate])
    del pool
    assert eventually(lambda: world.follows(1))
    assert world.held_bytes() == 1024

    open_gate(gate)
    assert eventually(lambda: not world.memories)


def test_the_worker_polls_only_while_commands_without_callbacks_are_in_flight(world):
    with world.pool(check=False) as pool:
        (state,), gate = world.states(), world.gate()
        assert not needs_polling(state)
        pool.empty(256, np.int32).fill(1, wait_for=[gate])
        assert needs_polling(state) != world.traits.uses_callbacks
        open_gate(gate)
        assert eventually(lambda: not needs_polling(state))
