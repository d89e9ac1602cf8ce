"""Memory comes back with no ``with``, and finalizers may fire anywhere, even inside the pool."""

import contextlib
import gc
import itertools
import random
import threading
import weakref
from concurrent.futures import Future
from functools import partial

import numpy as np
import pytest

import clmem

from ..launching import built
from ..support import SOURCE, KiB, eventually, open_gate
from ..survival import (
    Cycle,
    assert_all_returns,
    collection,
    collector_off,
    intrusion,
    no_events_with_steps,
    together,
)

DATA = np.arange(8 * KiB, dtype=np.int32)
OWNERS = {
    "buffer": lambda pool: pool.zeros(KiB, np.int32),
    "view": lambda pool: pool.zeros(KiB, np.int32)[1:],
    "pitched": lambda pool: pool.pitched((4, 5), np.int32),
    "lent": lambda pool: pool(KiB),
    "host": lambda pool: pool.host.empty(KiB, np.int32)[::2],
}


@pytest.fixture(params=[intrusion, collection])
def strike(request):
    return request.param


def live_bytes(pool):
    return pool.stats().live_bytes + pool.host.stats().live_bytes


@pytest.mark.oclgrind
@pytest.mark.parametrize("kind", OWNERS)
def test_a_dropped_owner_returns_without_the_collector(pool, kind):
    with collector_off():
        owner = OWNERS[kind](pool)
        assert live_bytes(pool)
        del owner
        assert_all_returns(pool)


@pytest.mark.parametrize("kind", OWNERS)
def test_an_owner_in_a_cycle_returns_when_any_thread_collects(pool, kind):
    with collector_off():
        Cycle(OWNERS[kind](pool))
        assert live_bytes(pool)
        together(gc.collect)
        assert_all_returns(pool)


@pytest.mark.parametrize("kind", ["buffer", "host"])
def test_an_owner_that_a_finalizer_revives_never_shares_its_memory(pool, kind):
    revived = []

    class Reviver(Cycle):
        def __del__(self):
            revived.extend(self.held)

    make = pool.upload if kind == "buffer" else pool.host.copy
    with collector_off():
        Reviver(make(DATA))
        gc.collect()
    successor = make(-DATA)
    with contextlib.suppress(clmem.ReleasedError):
        contents = revived[0].read() if kind == "buffer" else revived[0]
        np.testing.assert_array_equal(contents, DATA)
    np.testing.assert_array_equal(successor.read() if kind == "buffer" else successor, -DATA)


def one_round(pool, add, queue):
    with pool.upload(DATA) as buffer:
        pool.run(add, DATA.size, buffer, 1, queue=queue)
        buffer.resize(2 * DATA.size)
        result = buffer[: DATA.size].read(pool.host.empty(DATA.size, np.int32))
    pool(KiB)
    assert (result == DATA + 1).all()


def test_a_finalizer_may_make_any_call_at_any_step(pool, make_queue, strike):
    add, queue = pool.build(SOURCE).add, make_queue()

    def finalize():
        victims[0].release()
        victims[1].release()
        victims.clear()
        for memory in (pool, pool.host):
            memory.stats()
            memory.trim()
        one_round(pool, add, queue)
        pool.finish()

    for step in itertools.count():
        victims = [pool.zeros(DATA.size, np.int32), *(OWNERS[k](pool) for k in ("lent", "host"))]
        with strike(step, finalize) as reached:
            one_round(pool, add, queue)
        if not reached:
            break
    victims.clear()
    assert step > 3
    assert_all_returns(pool)


def test_a_finalizer_may_close_the_pool_at_any_step(make_pool, make_queue, strike):
    add, queues = make_pool().build(SOURCE).add, (make_queue(), make_queue())
    for step in itertools.count():
        pool = make_pool(queues[0], host_limit="1MiB")
        with contextlib.suppress(clmem.ClosedError), strike(step, pool.close) as reached:
            one_round(pool, add, queues[1])
        if not reached:
            break
        assert "closed" in repr(pool), reached
        assert eventually(lambda pool=pool: not pool.stats().reserved_bytes), reached
        assert not pool.host.stats().reserved_bytes, reached
    assert step > 3


# Nothing can overtake a call that stays in the engine, so each of these has a part in Python.
USES = {
    "read": lambda pool, add, buffer: np.testing.assert_array_equal(buffer[:].read(), DATA),
    "write": lambda pool, add, buffer: buffer.write(DATA),
    "fill": lambda pool, add, buffer: buffer.fill(1),
    "run": lambda pool, add, buffer: pool.run(
        add, DATA.size, buffer, 1, wait_for=no_events_with_steps(pool)
    ),
    "run_on_a_view": lambda pool, add, buffer: pool.run(add, KiB, buffer[KiB:], 1),
    "call": lambda pool, add, buffer: add(KiB, buffer, 1, wait_for=no_events_with_steps(pool)),
    "resize": lambda pool, add, buffer: buffer.resize(2 * DATA.size),
    "borrow": lambda pool, add, buffer: pool.apply(lambda x: [pool.stats(), x], buffer),
    "borrow_a_view": lambda pool, add, buffer: pool.apply(lambda x: pool.stats(), buffer[1:]),
}


@pytest.mark.parametrize("use", USES)
def test_a_use_that_a_release_overtakes_at_any_step_completes_or_raises(make_pool, use, strike):
    pool = make_pool()
    add = pool.build(SOURCE).add

    def release_and_reuse():
        buffer.release()
        successors.append(pool.upload(-DATA))

    for step in itertools.count():
        buffer, successors = pool.upload(DATA), []
        with contextlib.suppress(clmem.ReleasedError):
            with strike(step, release_and_reuse) as reached:
                USES[use](pool, add, buffer)
        if not reached:
            break
        successors.append(pool.upload(-DATA))
        assert all((successor.read() == -DATA).all() for successor in successors), reached
        assert pool.stats().requested_bytes == len(successors) * DATA.nbytes, reached
    assert step > 2 or strike is collection


def test_finalizers_of_two_pools_that_ask_each_other_do_not_deadlock(make_pool):
    def work(pool, other, meeting, step):
        def finalize():
            meeting.wait(10)
            other.stats()
            other.trim()

        with intrusion(step, finalize) as reached:
            pool.zeros(KiB, np.int32).read()
        return reached

    for step in range(6):
        # Not from the fixture, which would hang in closing them.
        a, b = (clmem.Pool(make_pool().queue) for _ in range(2))
        meeting = threading.Barrier(2)
        assert all(together(partial(work, a, b, meeting, step), partial(work, b, a, meeting, step)))
        a.close()
        b.close()


RETIRING_CALLS = {
    "empty": lambda pool, x: pool.empty(DATA.size, np.int32, queue=x.queue),
    "read": lambda pool, x: x.read(),
    "stats": lambda pool, x: pool.stats(),
    "finish": lambda pool, x: pool.finish(),
    "trim": lambda pool, x: pool.trim(),
    "none": lambda pool, x: None,
}


@pytest.mark.parametrize("closes", [False, True], ids=["uses", "closes"])
@pytest.mark.parametrize("call", RETIRING_CALLS)
def test_the_finalizer_of_what_a_command_kept_may_make_any_call(
    make_pool, make_queue, make_gate, call, closes
):
    """The engine itself runs it, within whichever call retires the command, or on the worker."""
    pool, queue, gate, outcome = make_pool(), make_queue(), make_gate(), Future()
    add, x, source = built(pool.context).add, pool.empty(DATA.size, np.int32), DATA.copy()

    def finalize():
        try:
            one_round(pool, add, queue)
            pool.trim()
            outcome.set_result(pool.close() if closes else pool.finish())
        except BaseException as error:
            outcome.set_exception(error)

    weakref.finalize(source, finalize)
    event = x.write_async(source, wait_for=[gate])
    del source
    open_gate(gate)
    event.wait()
    with contextlib.suppress(*[clmem.ClosedError] * closes):
        RETIRING_CALLS[call](pool, x)
    outcome.result(30)
    x.release()
    if not closes:
        assert_all_returns(pool)
    assert eventually(lambda: pool.stats().reserved_bytes == 0)


def test_cycles_collected_at_every_allocation_corrupt_nothing(pool, make_queue):
    class Releaser(Cycle):
        def __del__(self):
            self.held[0].release()

    def work():
        queue = make_queue()
        for _ in range(20):
            Releaser(pool.upload(DATA), pool(KiB), pool.host.copy(DATA))
            one_round(pool, add, queue)

    add, thresholds = pool.build(SOURCE).add, gc.get_threshold()
    gc.set_threshold(1)
    try:
        together(work, work, work)
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    assert_all_returns(pool)


def test_a_dropped_pool_keeps_what_its_commands_use_until_they_end(make_queue, make_gate):
    pool, gate = clmem.Pool(make_queue()), make_gate()
    source, result = DATA.copy(), np.zeros_like(DATA)
    buffer = pool.empty(DATA.size, np.int32)
    buffer.write_async(source, wait_for=[gate])
    event = buffer.read_async(result)
    pool_alive, source_alive = weakref.ref(pool), weakref.ref(source)
    del pool, buffer, source
    gc.collect()
    assert pool_alive() is None
    assert source_alive() is not None
    open_gate(gate)
    event.wait()
    np.testing.assert_array_equal(result, DATA)
    assert eventually(lambda: source_alive() is None)


def test_a_finalizer_that_allocates_does_not_change_another_requests_dtype(pool):
    small, rng, kept = np.ones(1000, np.uint8), random.Random(0), []

    class Cycle:
        def __init__(self):
            self.me = self

        def __del__(self):
            pool.empty(1000, small.dtype)

    for turn in range(3000):
        Cycle()
        kept.append([[] for _ in range(rng.randrange(9))])
        kept.append(pool.empty([2, 3, 1 + turn % 7], np.float64).shape)
        assert pool.empty(1000, small.dtype).dtype == np.uint8
    gc.collect()
