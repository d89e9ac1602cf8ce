"""Where events get no callbacks, as on NVIDIA, the worker polls: soon enough, and no more."""

import threading
import time
import weakref

import numpy as np
import pytest

from clmem.background import futures, worker

from ..conftest import change_traits
from ..launching import ARRANGEMENTS, VALUES, N, queue_pair
from ..support import eventually, open_gate
from ..watching import watch_calls

# Several of the worker's looks.
A_WHILE = 0.15
# The arguments of its sleep while it polls.
POLL = (0, 0.02)


@pytest.fixture
def sleeps(monkeypatch, set_clock):
    """The worker's sleeps. It makes no slow looks, and pools made from now on are polled."""
    calls, sleep = [], worker.sleep_as_worker
    monkeypatch.setattr(
        worker, "sleep_as_worker", lambda *times: calls.append(times) or sleep(*times)
    )
    set_clock(0)
    change_traits(monkeypatch, uses_callbacks=False)
    yield calls
    monkeypatch.undo()
    worker.hurry_worker()


@pytest.fixture
def pool(sleeps, make_pool):
    return make_pool(check=False)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_all_work_is_seen_to_end_with_no_callback(
    sleeps, make_pool, make_queue, make_gate, arrangement
):
    first, second = queue_pair(make_queue, arrangement)
    x, array = make_pool(first, check=False).empty(N, np.int32), VALUES.copy()
    alive, gates = weakref.ref(array), [make_gate() for _ in range(3)]
    with watch_calls("clSetEventCallback") as calls:
        x.write_async(array, queue=second, wait_for=[gates[0]])
        del array
        time.sleep(A_WHILE)
        assert alive() is not None
        open_gate(gates[0])
        assert eventually(lambda: alive() is None)

        x.fill(7, wait_for=[gates[1]])
        future = x.fetch()
        time.sleep(A_WHILE)
        open_gate(gates[1])
        assert (future.result(20) == 7).all()

        x.fill(8, wait_for=[gates[2]])
        threading.Timer(A_WHILE, open_gate, [gates[2]]).start()
        assert (x.read() == 8).all()
    assert not calls


def test_the_worker_pauses_between_looks_and_stops_with_the_last_command(pool, sleeps, make_gate):
    x, gate = pool.empty(N, np.int32), make_gate()
    x.fill(1, wait_for=[gate])
    assert eventually(lambda: sleeps[-3:] == [POLL] * 3)
    open_gate(gate)
    assert eventually(lambda: sleeps[-1][0] is None)


def test_a_future_cuts_the_workers_pauses_short(pool, sleeps, make_gate, monkeypatch):
    x, gate = pool.empty(N, np.int32), make_gate()
    x.fill(7, wait_for=[gate])
    sleep = worker.sleep_as_worker
    monkeypatch.setattr(
        worker, "sleep_as_worker", lambda *times: sleep(*((0, 60) if times == POLL else times))
    )
    assert eventually(lambda: (0, 60) in sleeps)
    seen, future = len(sleeps), x.fetch()
    assert eventually(lambda: len(sleeps) > seen)
    open_gate(gate)
    assert (future.result(20) == 7).all()


def test_a_look_follows_the_last_command_if_another_call_retires_it(
    pool, sleeps, make_gate, monkeypatch
):
    x, gate, seen = pool.empty(N, np.int32), make_gate(), []
    x.fill(1, wait_for=[gate])
    assert eventually(lambda: sleeps[-2:] == [POLL] * 2)

    def retire_just_after_the_visit(waits=True):
        if not seen:
            open_gate(gate)
            x.read()
            seen.append(len(sleeps))

    monkeypatch.setattr(futures, "complete_ended", retire_just_after_the_visit)
    assert eventually(lambda: seen and len(sleeps) > seen[0])
    assert sleeps[seen[0]] == POLL
