"""Promises 4 and 5: commands on a buffer keep their order, and host arrays are free on return."""

import itertools
import random
import threading

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..launching import ARRANGEMENTS, VALUES, N, built, let_overtake, queue_pair
from ..support import MiB, eventually, has_ended, open_gate


@pytest.fixture(params=ARRANGEMENTS)
def queues(request, make_queue):
    return queue_pair(make_queue, request.param)


@pytest.fixture(params=["gated launch", "plain launch"])
def run_held(request):
    """Launch behind a gate: by wait_for, or by a held write of the buffer `behind`."""

    def run(pool, kernel, *args, gate, behind):
        if request.param == "gated launch":
            return pool.run(kernel, N, *args, wait_for=[gate])
        behind.fill(0, wait_for=[gate])
        return pool.run(kernel, N, *args)

    return run


def test_a_reader_waits_for_the_writer(make_pool, make_gate, queues, run_held, context):
    pool, gate = make_pool(queues[0]), make_gate()
    x, y = pool.zeros(N, np.int32), pool.zeros(N, np.int32, queue=queues[1])
    pool.finish()
    run_held(pool, built(context).add, x, 5, gate=gate, behind=x)
    reader = pool.run(built(context).copy, N, x, y, queue=queues[1])
    let_overtake(queues[1])
    assert not has_ended(reader)
    open_gate(gate)
    assert (y.read() == 5).all()


def test_a_writer_waits_for_the_reader(make_pool, make_gate, queues, run_held, context):
    pool, gate = make_pool(queues[0]), make_gate()
    x, y = pool.upload(VALUES), pool.zeros(N, np.int32)
    pool.finish()
    run_held(pool, built(context).copy, x, y, gate=gate, behind=y)
    writer = pool.run(built(context).set, N, x, -1, queue=queues[1])
    let_overtake(queues[1])
    assert not has_ended(writer)
    open_gate(gate)
    assert np.array_equal(y.read(), VALUES)
    assert (x.read() == -1).all()


def test_a_writer_waits_for_the_writer(make_pool, make_gate, queues, context):
    pool, gate = make_pool(queues[0]), make_gate()
    x, y = pool.zeros(N, np.int32), pool.upload(VALUES)
    pool.finish()
    y.fill(5, wait_for=[gate])
    pool.run(built(context).copy, N, y, x)
    writer = pool.run(built(context).add, N, x, 1, queue=queues[1])
    let_overtake(queues[1])
    assert not has_ended(writer)
    open_gate(gate)
    assert (x.read() == 6).all()


@pytest.mark.parametrize("held", range(3))
def test_a_writer_waits_for_every_reader(pool, make_queue, make_gate, held):
    x, gate, program = pool.upload(VALUES), make_gate(), built(pool.context)
    queues = [pool.queue, make_queue(), make_queue(out_of_order=True)]
    copies = [pool.empty(N, np.int32, queue=queue) for queue in queues]
    pool.finish()
    for number, y in enumerate(copies):
        pool.run(program.copy, N, x, y, queue=y.queue, wait_for=[gate] if number == held else None)
    last = make_queue()
    x.fill(-1, queue=last)
    let_overtake(last)
    open_gate(gate)
    assert all(np.array_equal(y.read(), VALUES) for y in copies)


def test_readers_overlap(pool, make_queue, make_gate):
    x, y = pool.upload(VALUES), pool.empty(N, np.int32)
    pool.finish()
    held = pool.run(built(pool.context).copy, N, x, y, wait_for=[make_gate()])
    assert np.array_equal(x.read(queue=make_queue()), VALUES)
    assert not has_ended(held)


def test_a_view_is_ordered_as_its_whole_parent(make_pool, make_gate, queues):
    pool, gate = make_pool(queues[0]), make_gate()
    x, out = pool.zeros(N, np.int32), pool.host.empty(1, np.int32)
    x[:1].fill(1, wait_for=[gate])
    event = x[-1:].read_async(out, queue=queues[1])
    let_overtake(queues[1])
    assert not has_ended(event)


def test_wait_for_takes_an_event_of_another_queue(pool, make_queue, make_gate):
    x, y, gate = pool.zeros(N, np.int32), pool.zeros(N, np.int32, queue=make_queue()), make_gate()
    first = pool.run(built(pool.context).set, N, x, 1, wait_for=[gate])
    second = pool.run(built(pool.context).set, N, y, 2, wait_for=(event for event in [first]))
    let_overtake(y.queue)
    assert not has_ended(second)
    open_gate(gate)
    assert eventually(lambda: has_ended(second))


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_commands_gives_the_result_of_call_order(make_pool, make_queue, make_gate, seed):
    rng = random.Random(seed)
    queues = [make_queue(), make_queue(), make_queue(out_of_order=True)][: 1 + seed % 3]
    pool, gates = make_pool(queues[0]), [make_gate() for _ in range(4)]
    program, snapshots = built(pool.context), []
    buffers, model = [pool.zeros(N, np.int32) for _ in range(4)], [0] * 4
    for step in range(150):
        i, j = rng.sample(range(4), 2)
        how = {"queue": rng.choice(queues), "wait_for": rng.choice([None] * 5 + [gates[i:][:1]])}
        match rng.randrange(5):
            case 0:
                pool.run(program.add, N, buffers[i], step, **how)
                model[i] += step
            case 1:
                pool.run(program.copy, N, buffers[j], buffers[i], **how)
                model[i] = model[j]
            case 2:
                buffers[i].copy_from(buffers[j], **how)
                model[i] = model[j]
            case 3:
                buffers[i].release()
                buffers[i], model[i] = pool.empty(N, np.int32, queue=rng.choice(queues)), step
                buffers[i].fill(step, **how)
            case 4:
                snapshots.append((pool.host.empty(N, np.int32), model[i]))
                buffers[i].read_async(snapshots[-1][0], **how)
    for gate in rng.sample(gates, 4):
        open_gate(gate)
        let_overtake(queues[-1])
    pool.finish()
    snapshots += [(buffer.read(), value) for buffer, value in zip(buffers, model, strict=True)]
    assert [set(array) for array, _ in snapshots] == [{value} for _, value in snapshots]


@pytest.mark.parametrize(
    ("nbytes", "memory"), list(itertools.product([4096, MiB], ["ordinary", "pinned"]))
)
@pytest.mark.parametrize("call", ["write", "upload", "In"])
def test_a_source_may_be_overwritten_on_return(make_pool, make_gate, queues, call, nbytes, memory):
    pool, gate = make_pool(queues[0]), make_gate()
    source = (pool.host if memory == "pinned" else np).empty(nbytes // 4, np.int32)
    source.fill(3)
    x = pool.zeros(source.shape, np.int32, queue=queues[1])
    pool.finish()
    cl.enqueue_barrier(queues[1], wait_for=[gate])
    # These calls may wait for the queue, so the gate opens by itself.
    opener = threading.Timer(0.03, open_gate, [gate])
    opener.start()
    try:
        if call == "write":
            x.write(source)
        elif call == "upload":
            x = pool.upload(source, queue=queues[1])
        else:
            pool.run(built(pool.context).copy, N, clmem.In(source), x)
        source.fill(-1)
    finally:
        opener.join()
    assert (x.read()[: N if call == "In" else None] == 3).all()


@pytest.mark.parametrize("call", ["read", "Out", "InOut"])
def test_a_target_is_filled_on_return(make_pool, make_gate, queues, call):
    pool, gate = make_pool(queues[0]), make_gate()
    x, out = pool.zeros(N, np.int32), np.zeros(N, np.int32)
    x.fill(3, wait_for=[gate])
    opener = threading.Timer(0.03, open_gate, [gate])
    opener.start()
    try:
        if call == "read":
            x.read(out, queue=queues[1])
        else:
            pool.run(built(pool.context).copy, N, x, getattr(clmem, call)(out), queue=queues[1])
        assert (out == 3).all()
    finally:
        opener.join()
