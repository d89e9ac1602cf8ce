"""Streams and futures on a driver that is as lazy as it may be, and that notes every race."""

import itertools

import numpy as np
import pytest

from ..model import EFFORT
from ..support import KiB, eventually, open_gate
from .test_faults import refusals, try_all
from .world import CALLBACK_CASES, SHARED, World

COUNTS = [64, 48 * KiB, 48 * KiB, 64, 48 * KiB, 40 * KiB, 48 * KiB]


def check_stream(world, pool, counts, array, depth):
    """The source refills `array`, and the consumer spoils it."""

    def source():
        for number, count in enumerate(counts):
            array[:count] = number
            yield array[:count]

    def step(x):
        y = pool.empty_like(x)
        pool.run(world.program.copy, x.size, x, y, local_size=64)
        world.advance()
        return y

    results = []
    for result in pool.map(step, source(), depth=depth):
        if not world.refused:  # A refused wait leaves the upload of a lost round in flight.
            array[:] = -1
        results.append((result.size, *np.unique(result)))
    assert results == list(zip(counts, itertools.count()))


@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_a_stream_has_no_race_and_no_missing_flush(kind, seed):
    random = np.random.default_rng(seed)
    limit = [None, 384 * KiB, 800 * KiB][seed % 3]
    with World(kind, seed) as world, world.pool(seed % 4 == 3, limit=limit, check=False) as pool:
        world.eagerness = [0, 0.5][seed // 6 % 2]
        memory = pool.host if seed % 2 else np
        counts, depth = random.choice(COUNTS, 12).tolist(), random.choice([None, 3, 6])
        check_stream(world, pool, counts, memory.empty(max(COUNTS), np.int32), depth)


def test_the_source_s_array_is_free_again_once_a_step_has_raised(world):
    world.eagerness = 0
    with world.pool(check=False) as pool:
        array = pool.host.zeros(max(COUNTS), np.int32)
        with pytest.raises(ZeroDivisionError):
            list(pool.map(lambda x: 1 / 0, [array]))
        array[:] = 1
        del array
        pool.finish()
        assert world.violations == []


def test_rounds_in_flight_run_while_the_consumer_is_away():
    with World(SHARED) as world, world.pool(check=False) as pool:
        world.eagerness = 0
        results = pool.map(lambda x: x, [np.ones(max(COUNTS), np.int32)] * 3, depth=3)
        next(results)
        while world.step():
            pass
        assert not world.commands
        results.close()


def test_a_refused_look_at_a_later_round_loses_no_result(world):
    with world.pool(check=False) as pool:
        world.eagerness = 0

        def source():
            yield from ([number] for number in range(8))
            world.calls_until_refusal, world.refusal_code = 1, -30

        assert [result[0] for result in pool.map(lambda x: x, source())] == list(range(8))
        assert "clGetEventInfo" in world.refused


def stream_twice(trouble, kind):
    with World(kind) as world, world.pool(check=False) as pool:
        array = np.empty(max(COUNTS), np.int32)
        trouble.attempt(world, check_stream, world, pool, COUNTS[:3], array, 3)
        check_stream(world, pool, COUNTS[:3], np.empty_like(array), 3)


def test_a_refused_driver_call_in_a_stream_leaks_and_corrupts_nothing(kind):
    assert try_all(refusals(0), stream_twice, kind) > 20


@pytest.mark.parametrize(("kind", "callbacks"), CALLBACK_CASES)
def test_a_future_completes_whenever_callbacks_come(kind, callbacks, set_clock):
    # The slow looks are only for callbacks that are late or lost.
    set_clock(25 if callbacks in ("late", "never") else 0.01)
    with World(kind, has_worker=True) as world:
        world.callback_mode, world.eagerness = callbacks, 1
        with world.pool(check=False) as pool:
            gate, buffer = world.gate(), pool.empty(256, np.int32, queue=world.queue())
            buffer.fill(7, wait_for=[gate])
            future = buffer.fetch(queue=pool.queue)
            assert eventually(lambda: world.follows(2)) and not future.done()
            open_gate(gate)
            assert (future.result(20) == 7).all()
            del future
        world.deliver_callbacks()
        assert eventually(lambda: not world.leaks())
