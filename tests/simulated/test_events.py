"""Commands with no event, on a driver like NVIDIA's that runs nothing sooner than it must."""

import numpy as np
import pytest

import clmem
from clmem.background.visits import visit

from ..support import open_gate
from .device import FAILED, Command
from .world import DISCRETE, World

N = 256
RAMP = np.arange(N, dtype=np.int32)


@pytest.fixture
def world():
    with World(DISCRETE) as world:
        world.eagerness = 0
        yield world


@pytest.fixture
def pool(world):
    with world.pool(check=False) as pool:
        yield pool


def with_events(world):
    """Return the names of the commands in flight that have an event."""
    return [command.name for command in world.commands if command.has_event]


def test_calls_and_the_pool_s_own_commands_make_no_event(world, pool):
    x, y = pool.upload(RAMP), pool.zeros(N, np.int32)
    world.program.add(N, x, 1)
    y[:] = x
    y[:4] = 7
    world.program.add(N // 2, y[1::2], 1)  # Through a temporary.
    z = y.copy()
    assert len(world.commands) == 9
    assert with_events(world) == []
    assert z.read()[:6].tolist() == [7, 8, 7, 8, 5, 7]
    everything = [each for each in world.objects.values() if isinstance(each, Command)]
    assert [each.name for each in everything if each.has_event and each.name != "map"] == ["read"]


def test_run_makes_one_event_even_through_temporaries(world, pool):
    pool.run(world.program.add, N // 2, pool.zeros(N, np.int32)[::2], 1)
    assert [command.has_event for command in world.commands] == [False, False, False, True]


def test_a_long_loop_makes_few_events_and_keeps_few_commands(world, pool):
    world.eagerness = 0.9
    x = pool.zeros(N, np.int32)
    for _ in range(640):
        world.program.add(N, x, 1)
        pool.queue.flush()
    everything = [each for each in world.objects.values() if isinstance(each, Command)]
    assert sum(each.has_event for each in everything) == 10
    assert world.states()[0].count_in_flight() < 200
    assert (x.read() == 640).all()


@pytest.mark.parametrize("use", ["read", "write", "new owner"])
def test_another_queue_comes_after_a_call(world, use):
    with world.pool(check=False, limit=8 * N) as pool:
        x, y, other = pool.upload(RAMP), pool.empty(N, np.int32), world.queue()
        world.program.copy(N, x, y)
        if use == "write":
            x.fill(0, queue=other)
        elif use == "new owner":
            x.release()
            pool.zeros(N, np.int32, queue=other).read()
        assert np.array_equal(y.read(queue=other), RAMP)


def test_a_queue_that_another_has_waited_for_gives_events_for_a_while(world, pool):
    x, other = pool.zeros(N, np.int32), world.queue()
    x.fill(1, queue=other)
    world.program.add(N, pool.zeros(N, np.int32), 1)
    assert with_events(world) == ["marker", "fill", "fill", "kernel"]
    for _ in range(100):
        world.program.add(N, pool.empty(N, np.int32), 1)
    assert not world.commands[-1].has_event


def test_another_pool_comes_after_a_call(world, pool):
    x = pool.upload(RAMP)
    world.program.add(N, x, 1)
    with world.pool(check=False) as other:
        y = other.empty(N, np.int32)
        y.copy_from(x)
        assert np.array_equal(y.read(), RAMP + 1)


def test_a_call_is_not_held_up_or_lost_with_a_gated_command_behind_it(world, pool):
    x, y, gate = pool.upload(RAMP), pool.empty(N, np.int32), world.gate()
    world.program.add(N, x, 1)
    y.fill(1, wait_for=[gate])
    assert np.array_equal(x.read(queue=world.queue()), RAMP + 1)
    gate.set_status(FAILED)
    with pytest.raises(clmem.DeviceError):
        pool.finish()
    assert np.array_equal(x.read(), RAMP + 1)


def test_commands_have_events_only_until_a_gate_has_opened(world, pool):
    x, gate = pool.empty(N, np.int32), world.gate()
    x.fill(1, wait_for=[gate])
    world.program.add(N, x, 1)
    assert with_events(world) == ["fill", "kernel"]
    open_gate(gate)
    pool.finish()
    world.program.add(N, x, 1)
    assert with_events(world) == []


def test_a_call_that_faults_loses_its_result(world, pool):
    x = pool.upload(RAMP)
    world.fails_next = "kernel"
    world.program.add(N, x, 1)
    for _ in range(2):
        with pytest.raises(clmem.DeviceError):
            x.read()


def test_the_worker_alone_gets_the_memory_back_but_not_early(world, pool):
    with pool.empty(N, np.int32) as x:
        world.program.set(N, x, 1)
    (state,) = world.states()
    visit(state)
    assert state.cache.pending() == 4 * N
    while world.step():
        pass
    visit(state)
    assert (state.cache.pending(), state.count_in_flight()) == (0, 0)


def test_a_trim_frees_nothing_under_a_call(world, pool):
    with pool.empty(N, np.int32) as x:
        world.program.set(N, x, 1)
    pool.trim()
    assert world.held_bytes() == 4 * N
    pool.finish()
    assert world.held_bytes() == 0 and not world.commands


def test_a_staged_array_is_not_overwritten_by_the_next(world, pool):
    buffers = [pool.upload(RAMP + number) for number in range(5)]
    assert [buffer.read()[0] for buffer in buffers] == list(range(5))


def test_check_mode_gives_every_command_an_event(world):
    with world.pool(check=True) as pool:
        world.program.add(N, pool.zeros(N, np.int32), 1)
        assert all(each.has_event for each in world.objects.values() if isinstance(each, Command))


def test_a_pool_does_not_wait_behind_another_pool_s_gate_on_their_queue(world, pool):
    with clmem.Pool(pool.queue, check=False) as other:
        x, gate = pool.zeros(N, np.int32), world.gate()
        other.empty(N, np.int32).fill(1, wait_for=[gate])
        pool.finish()
        assert not x.read(queue=world.queue()).any()
        open_gate(gate)
