"""Running far ahead of the device is cheap, and finished work is let go of with no further call."""

import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

from clmem.devices.traits import traits_of

from ..launching import ARRANGEMENTS, VALUES, N, built, queue_pair
from ..support import MiB, books_of, eventually, has_ended, open_gate
from ..table import REAL, intercept
from ..watching import watch_calls

# Longer than the pool takes to arm a callback.
A_WHILE = 0.15


def foreign_buffer(context):
    """Return a pyopencl buffer, and a weak reference that dies with it."""
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, VALUES.nbytes)
    buffer.token = np.empty(0)
    return buffer, weakref.ref(buffer.token)


@pytest.fixture
def callbacks(context):
    """Each event that the worker gives a callback, with those on its queue that had one then."""
    if not traits_of(context.devices[0]).uses_callbacks:
        pytest.skip("this driver's events are polled")
    calls = []

    def spy(address, *rest):
        if threading.current_thread().name == "clmem-worker":
            event = cl.Event.from_int_ptr(address)
            queue = event.command_queue
            others = [old for old, _ in calls if old.command_queue == queue and not has_ended(old)]
            calls.append((event, others))
        return REAL["clSetEventCallback"](address, *rest)

    with intercept(clSetEventCallback=spy):
        yield calls


@pytest.mark.parametrize("arrangement", [*ARRANGEMENTS, "handed over"])
def test_1000_launches_ahead_reserve_at_most_16_blocks(
    make_pool, make_queue, make_gate, arrangement
):
    is_handed_over = arrangement == "handed over"
    queues = queue_pair(make_queue, "two queues" if is_handed_over else arrangement)
    # In check mode a launch waits, so a loop never runs ahead.
    pool, gate = make_pool(queues[0], limit="1GiB", check=False), make_gate()
    program, totals = built(pool.context), pool.zeros(1000, np.int32)
    for queue in queues:
        cl.enqueue_barrier(queue, wait_for=[gate])
    for turn in range(1000):
        with pool.empty(4 * MiB, np.int32, queue=queues[turn % 2]) as x:
            event = pool.run(program.set, 1, x, turn)
            totals[turn : turn + 1].copy_from(x[:1], queue=queues[(turn + is_handed_over) % 2])
    assert not has_ended(event)
    assert pool.stats().peak_reserved_bytes <= 16 * 16 * MiB + totals.capacity_bytes
    open_gate(gate)
    assert np.array_equal(totals.read(), np.arange(1000))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_3000_pending_launches_add_at_most_4_threads(make_pool, make_queue, make_gate, arrangement):
    queues = queue_pair(make_queue, arrangement)
    pool = make_pool(queues[0], check=False)
    program = built(pool.context)

    def launch_behind_a_gate(count):
        gate = make_gate()
        for queue in queues:
            cl.enqueue_barrier(queue, wait_for=[gate])
        for turn in range(count):
            with pool.empty(N, np.int32, queue=queues[turn % 2]) as x:
                event = pool.run(program.set, 1, x, turn)
        return gate, event

    # Drivers start threads of their own at first use.
    open_gate(launch_behind_a_gate(2)[0])
    pool.finish()
    before = len(os.listdir("/proc/self/task"))
    _, event = launch_behind_a_gate(3000)
    time.sleep(A_WHILE)
    assert not has_ended(event)
    assert len(os.listdir("/proc/self/task")) <= before + 4


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_backlog_does_not_make_each_launch_dearer(make_pool, make_queue, make_gate, arrangement):
    queues = queue_pair(make_queue, arrangement)
    pool, gate = make_pool(queues[0], check=False), make_gate()
    program = built(pool.context)
    for queue in queues:
        cl.enqueue_barrier(queue, wait_for=[gate])
    with watch_calls("clGetEventInfo") as queries:
        for turn in range(1000):
            with pool.empty(N, np.int32, queue=queues[turn % 2]) as x:
                pool.run(program.set, 1, x, turn)
    assert 0 < len(queries) < 100 * 1000


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_one_callback_is_outstanding_per_in_order_queue_and_per_event(
    make_pool, make_queue, make_gate, callbacks, arrangement
):
    queues = queue_pair(make_queue, arrangement)
    pool, gates = make_pool(queues[0]), [make_gate() for _ in range(3)]
    for gate in gates:
        for queue in queues * 10:
            pool.empty(N, np.int32, queue=queue).fill(0, wait_for=[gate])
    assert eventually(lambda: callbacks)
    for gate in gates:
        time.sleep(A_WHILE)
        open_gate(gate)
    pool.finish()
    assert not any(event in others for event, others in callbacks)
    assert arrangement == "out of order" or not any(others for _, others in callbacks)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_callback_alone_lets_go_of_finished_work(
    make_pool, make_queue, make_gate, callbacks, set_clock, arrangement
):
    set_clock(0)  # The worker makes no looks of its own.
    queues = queue_pair(make_queue, arrangement)
    pool, launches = make_pool(queues[0], check=False), []
    for queue in queues * 2:
        (buffer, alive), gate = foreign_buffer(pool.context), make_gate()
        event = pool.run(built(pool.context).set, N, buffer, 1, queue=queue, wait_for=[gate])
        launches.append((event, gate, alive))
    del buffer
    for event, gate, alive in launches:
        assert eventually(lambda event=event: any(armed == event for armed, _ in callbacks))
        time.sleep(A_WHILE / 3)
        assert alive() is not None
        open_gate(gate)
        assert eventually(lambda alive=alive: alive() is None)


@pytest.mark.parametrize("code", [0, cl.status_code.OUT_OF_RESOURCES], ids=["lost", "refused"])
def test_finished_work_is_let_go_of_even_if_no_callback_fires(pool, make_gate, code):
    (buffer, alive), gate = foreign_buffer(pool.context), make_gate()
    with intercept(clSetEventCallback=lambda *arguments: code):
        pool.run(built(pool.context).set, N, buffer, 1, wait_for=[gate])
        del buffer
        time.sleep(A_WHILE)
        assert alive() is not None
        open_gate(gate)
        assert eventually(lambda: alive() is None)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_transfers_array_is_let_go_of_with_no_further_call(
    make_pool, make_queue, make_gate, arrangement
):
    first, second = queue_pair(make_queue, arrangement)
    x, array, gate = make_pool(first).empty(N, np.int32), VALUES.copy(), make_gate()
    alive = weakref.ref(array)
    x.write_async(array, queue=second, wait_for=[gate])
    del array
    assert alive() is not None
    open_gate(gate)
    assert eventually(lambda: alive() is None)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_deferred_trim_ends_with_no_further_call(make_pool, make_queue, make_gate, arrangement):
    first, second = queue_pair(make_queue, arrangement)
    pool, gate = make_pool(first), make_gate()
    pool.empty(N, np.int32, queue=second).fill(0, wait_for=[gate])
    pool.trim()
    books = books_of(pool)
    assert books.reserved == VALUES.nbytes
    open_gate(gate)
    assert eventually(lambda: books.reserved == 0)


def test_a_request_that_waits_for_pending_memory_wakes_when_it_is_free(make_pool, make_gate):
    pool, gate = make_pool(limit=2 * VALUES.nbytes), make_gate()
    pool.empty(N, np.int32).fill(0, wait_for=[gate])
    with ThreadPoolExecutor(1) as thread:
        waiter = thread.submit(pool.empty, 2 * N, np.int32)
        had_to_wait = not eventually(waiter.done, seconds=A_WHILE)
        open_gate(gate)
    assert had_to_wait
    assert waiter.result().size == 2 * N
    assert pool.stats().peak_reserved_bytes == 2 * VALUES.nbytes
