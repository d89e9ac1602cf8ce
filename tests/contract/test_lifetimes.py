"""Promises 1 to 3: memory is never reused early, release is legal, a released handle is dead."""

import gc
import threading

import numpy as np
import pytest

import clmem

from ..launching import ARRANGEMENTS, VALUES, N, built, let_overtake, queue_pair
from ..support import eventually, has_ended, makes_sub_buffers, open_gate

# Each of these holds back a use of x, which holds VALUES. Each leaves VALUES in y.


def read_by_gated_launch(pool, x, y, gate):
    pool.run(built(pool.context).copy, N, x, y, wait_for=[gate])


def read_by_plain_launch(pool, x, y, gate):
    # The launch has no wait list of its own.
    y.fill(0, wait_for=[gate])
    pool.run(built(pool.context).copy, N, x, y)


def read_through_view(pool, x, y, gate):
    half = N // 2 if makes_sub_buffers(pool) else 0
    y[:half].copy_from(x[:half])
    pool.run(built(pool.context).copy, N - half, x[half:], y[half:], wait_for=[gate])


def read_by_copy(pool, x, y, gate):
    y.copy_from(x, wait_for=[gate])


def written_by_gated_launch(pool, x, y, gate):
    y.copy_from(x)
    pool.run(built(pool.context).set, N, x, 7, wait_for=[gate])


def written_by_plain_launch(pool, x, y, gate):
    y.write(VALUES, wait_for=[gate])
    pool.run(built(pool.context).copy, N, y, x)


def written_by_plain_transfer(pool, x, y, gate):
    y.write(VALUES, wait_for=[gate])
    # Out of order, only a use of x itself holds the write back.
    if x.queue.properties:
        x.fill(0, wait_for=[gate])
    x.write(VALUES)


def written_by_transfer(pool, x, y, gate):
    y.copy_from(x)
    x.write_async(pool.host.copy(VALUES), wait_for=[gate])


USES = [
    read_by_gated_launch,
    read_by_plain_launch,
    read_through_view,
    read_by_copy,
    written_by_gated_launch,
    written_by_plain_launch,
    written_by_plain_transfer,
    written_by_transfer,
]


@pytest.fixture(params=ARRANGEMENTS)
def queues(request, make_queue):
    return queue_pair(make_queue, request.param)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("room", ["room to grow", "no other block"])
def test_a_new_owner_never_meets_the_old_owners_commands(make_pool, make_gate, queues, use, room):
    first, second = queues
    pool = make_pool(first, limit=2 * VALUES.nbytes if room == "no other block" else None)
    x, y, gate = pool.upload(VALUES), pool.empty(N, np.int32), make_gate()
    pool.finish()
    use(pool, x, y, gate)
    x.release()

    newcomer = pool.empty(N, np.int32, queue=second)
    newcomer.fill(-1)
    let_overtake(second)
    open_gate(gate)
    pool.finish()

    assert np.array_equal(y.read(), VALUES)
    assert (newcomer.read() == -1).all()


@pytest.mark.parametrize("use", USES)
def test_a_block_reused_on_its_queue_still_holds_other_queues_back(
    pool, make_queue, make_gate, use
):
    x, y, gate, other = pool.upload(VALUES), pool.empty(N, np.int32), make_gate(), make_queue()
    use(pool, x, y, gate)
    del x

    newcomer = pool.empty(N, np.int32)
    pool.run(built(pool.context).set, N, newcomer, -1, queue=other)
    let_overtake(other)
    open_gate(gate)
    pool.finish()

    assert pool.stats().driver_allocations == 2
    assert np.array_equal(y.read(), VALUES)
    assert (newcomer.read() == -1).all()


@pytest.mark.parametrize("use", USES)
def test_the_driver_gets_memory_back_only_after_its_commands(make_pool, make_gate, queues, use):
    pool = make_pool(queues[0])
    x, y = pool.upload(VALUES, queue=queues[1]), pool.empty(N, np.int32, queue=queues[1])
    gate = make_gate()
    pool.finish()
    use(pool, x, y, gate)
    x.release()

    pool.trim()
    assert (pool.stats().pending_bytes, pool.stats().driver_releases) == (VALUES.nbytes, 0)
    open_gate(gate)
    assert eventually(lambda: pool.stats().driver_releases == 1)
    assert np.array_equal(y.read(), VALUES)


def test_a_block_is_pending_until_its_last_reader_on_any_queue_ends(pool, make_queue, make_gate):
    x, gates = pool.upload(VALUES), [make_gate() for _ in range(3)]
    outputs = [pool.host.empty(N, np.int32) for _ in gates]
    queues = [pool.queue, make_queue(), make_queue(out_of_order=True)]
    events = [
        x.read_async(out, queue=queue, wait_for=[gate])
        for out, queue, gate in zip(outputs, queues, gates, strict=True)
    ]
    x.release()
    for gate, event in reversed(list(zip(gates, events, strict=True))):
        assert pool.stats().pending_bytes == VALUES.nbytes
        open_gate(gate)
        assert eventually(lambda: has_ended(event))  # noqa: B023
    assert pool.stats().idle_bytes == VALUES.nbytes
    assert all(np.array_equal(out, VALUES) for out in outputs)


def test_the_block_that_a_resize_leaves_outlives_the_move(make_pool, make_gate, queues):
    pool = make_pool(queues[0], limit=3 * VALUES.nbytes)
    x, gate = pool.empty(N, np.int32), make_gate()
    x.write(VALUES, wait_for=[gate])
    x.resize(2 * N)
    pool.empty(N, np.int32, queue=queues[1]).fill(-1)
    let_overtake(queues[1])
    open_gate(gate)
    assert np.array_equal(x[:N].read(), VALUES)


def test_a_stuck_queue_does_not_hold_up_work_on_another(pool, make_queue, make_gate):
    with pool.empty(N, np.int32, queue=make_queue()) as stuck:
        stuck.fill(1, wait_for=[make_gate()])
    with pool.upload(VALUES) as x:
        assert np.array_equal(x.read(), VALUES)
    assert pool.stats().pending_bytes == VALUES.nbytes


def release_twice(holder):
    holder[0].release()
    holder[0].release()


def release_on_another_thread(holder):
    thread = threading.Thread(target=holder[0].release)
    thread.start()
    thread.join()


def release_from_a_finalizer(holder):
    class Owner:
        def __del__(self):
            holder[0].release()

    owner = Owner()
    owner.cycle = owner
    del owner
    gc.collect(1)


def drop(holder):
    holder.clear()


def drop_in_a_cycle(holder):
    cycle = [holder.pop()]
    cycle.append(cycle)
    del cycle
    gc.collect()


@pytest.mark.parametrize(
    "let_go",
    [release_twice, release_on_another_thread, release_from_a_finalizer, drop, drop_in_a_cycle],
)
def test_release_returns_at_once_with_a_kernel_in_flight(pool, make_gate, let_go):
    holder, y, gate = [pool.upload(VALUES)], pool.empty(N, np.int32), make_gate()
    event = pool.run(built(pool.context).copy, N, holder[0], y, wait_for=[gate])
    let_go(holder)
    assert not has_ended(event)
    assert (pool.stats().live_bytes, pool.stats().pending_bytes) == (y.nbytes, y.nbytes)
    open_gate(gate)
    assert np.array_equal(y.read(), VALUES)


@pytest.mark.oclgrind
def test_a_second_release_leaves_the_next_owner_alone(pool):
    old = pool.upload(VALUES)
    old.release()
    new = pool.upload(VALUES)
    old.release()
    del old
    with pool.zeros(N, np.int32):
        assert np.array_equal(new.read(), VALUES)


@pytest.mark.oclgrind
def test_release_is_legal_after_close(pool):
    x = pool.upload(VALUES)
    view = x[:1]
    pool.close()
    view.release()
    x.release()
    assert pool.stats().reserved_bytes == 0


DEAD_USES = {
    "read": lambda pool, dead, live: dead.read(),
    "read_async": lambda pool, dead, live: dead.read_async(np.empty_like(VALUES)),
    "write": lambda pool, dead, live: dead.write(-VALUES),
    "write_async": lambda pool, dead, live: dead.write_async(-VALUES),
    "fill": lambda pool, dead, live: dead.fill(-1),
    "copy to": lambda pool, dead, live: dead.copy_from(live),
    "copy from": lambda pool, dead, live: live.copy_from(dead),
    "resize": lambda pool, dead, live: dead.resize(1),
    "slice": lambda pool, dead, live: dead[:1],
    "borrow": lambda pool, dead, live: dead.borrow().__enter__(),
    "with": lambda pool, dead, live: dead.__enter__(),
    "run": lambda pool, dead, live: pool.run(built(pool.context).set, N, dead, -1),
    "run, reading": lambda pool, dead, live: pool.run(built(pool.context).copy, N, dead, live),
    "run nothing": lambda pool, dead, live: pool.run(built(pool.context).set, 0, dead, -1),
}


@pytest.mark.oclgrind
@pytest.mark.parametrize("use", DEAD_USES)
def test_a_released_handle_raises_and_touches_no_memory(pool, use):
    dead = pool.zeros(N, np.int32)
    dead.release()
    heir = pool.upload(VALUES)
    assert pool.stats().driver_allocations == 1
    with pytest.raises(clmem.ReleasedError, match="was released"):
        DEAD_USES[use](pool, dead, heir)
    assert np.array_equal(heir.read(), VALUES)
