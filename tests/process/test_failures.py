"""A failed command raises for whoever needs its result, and a stuck queue harms no other."""

import sys
import time
import weakref

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..isolated import isolated
from ..support import SOURCE, KiB, MiB, eventually, open_gate
from ..survival import assert_all_returns, start

DATA = np.arange(16 * KiB, dtype=np.int32)
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def situations(**settings):
    """Yield a pool, a second queue of it and a gate, for each kind of queue."""
    context = clmem.Pool().context
    # Intel's runtime segfaults in the next enqueue on an out-of-order queue on which a command
    # has failed. It does so with plain pyopencl too.
    is_intel = "Intel" in context.devices[0].platform.name
    for properties in (0,) if is_intel else (0, OUT_OF_ORDER):
        with clmem.Pool(cl.CommandQueue(context), **settings) as pool:
            yield pool, cl.CommandQueue(context, properties=properties), cl.UserEvent(context)


def assert_works(pool):
    np.testing.assert_array_equal(pool.upload(DATA).read(), DATA)


@isolated
def test_a_failure_raises_for_readers_and_once_for_finish():
    for pool, queue, gate in situations():
        bystander, buffer = pool.upload(DATA), pool.upload(DATA, queue=queue)
        pool.finish()
        buffer.fill(1, wait_for=[gate])
        gate.set_status(-5)
        for read in (buffer.read, buffer[1:].read, lambda: buffer.read(queue=pool.queue)):  # noqa: B023
            with pytest.raises(clmem.DeviceError, match="-5"):
                read()
        with pytest.raises(clmem.DeviceError, match="-5"):
            pool.finish()
        pool.finish()
        with pytest.raises(clmem.DeviceError):
            buffer.read()
        with pytest.raises(clmem.DeviceError):
            bystander.copy_from(buffer)
        with pytest.raises(clmem.DeviceError):
            bystander.fill(0, wait_for=[gate])
        np.testing.assert_array_equal(bystander.read(), DATA)


@isolated
def test_a_failure_reaches_what_was_computed_from_it_on_any_queue():
    for pool, queue, gate in situations(check=False):
        copy = pool.build(SOURCE).copy
        first, second, third = (pool.zeros(KiB, np.int32, queue=queue) for _ in range(3))
        pool.finish()
        first.fill(1, wait_for=[gate])
        pool.run(copy, KiB, first, second)
        pool.run(copy, KiB, second, third, queue=pool.queue)
        gate.set_status(-5)
        for buffer in (third, second, first):
            with pytest.raises(clmem.DeviceError):
                buffer.read()
        with pytest.raises(clmem.DeviceError):
            pool.run(copy, KiB, first, second)
        assert_works(pool)


@isolated
def test_a_failure_ends_the_waits_that_are_under_way():
    for pool, queue, gate in situations():
        buffer = pool.upload(DATA, queue=queue)
        pool.finish()
        buffer.fill(1, wait_for=[gate])
        waits = [start(buffer.read), start(pool.finish)]
        time.sleep(0.1)
        gate.set_status(-5)
        assert [type(wait.exception(20)) for wait in waits] == [clmem.DeviceError] * 2
        assert_works(pool)


@isolated
def test_a_failed_command_s_block_is_never_recycled():
    for released_first in (True, False):
        for pool, queue, gate in situations(limit=DATA.nbytes):
            buffer = pool.upload(DATA, queue=queue)
            pool.finish()
            buffer.fill(1, wait_for=[gate])
            if released_first:
                buffer.release()
                pool.stats()
            gate.set_status(-5)
            buffer.release()
            with pool.empty(DATA.shape, DATA.dtype, queue=queue) as successor:
                stats = pool.stats()
                assert (stats.driver_allocations, stats.driver_releases) == (2, 1)
                successor.write(DATA)
                np.testing.assert_array_equal(successor.read(), DATA)


@isolated
def test_failed_transfers_let_go_of_their_arrays():
    for pool, queue, gate in situations():
        buffer, pinned, plain = pool.upload(DATA, queue=queue), pool.host.copy(DATA), DATA.copy()
        pool.finish()
        buffer.write_async(pinned, wait_for=[gate])
        buffer.read_async(plain)
        plain_alive = weakref.ref(plain)
        del buffer, pinned, plain
        time.sleep(0.1)
        gate.set_status(-5)
        assert eventually(lambda alive=plain_alive: alive() is None)
        with pytest.raises(clmem.DeviceError):
            pool.finish()
        assert_all_returns(pool)


@isolated
def test_a_failure_that_nobody_asks_about_troubles_neither_close_nor_exit():
    for pool, queue, gate in situations():
        buffer = pool.upload(DATA, queue=queue)
        pool.finish()
        buffer.fill(1, wait_for=[gate])
        gate.set_status(-5)
        pool.close()
        assert pool.stats().reserved_bytes == 0
    sys.unclosed = pool = clmem.Pool(queue)
    gate = cl.UserEvent(pool.context)
    pool.empty(DATA.shape, DATA.dtype).write_async(DATA, wait_for=[gate])
    time.sleep(0.1)
    gate.set_status(-5)


@pytest.fixture(params=[False, True], ids=["in_order", "out_of_order"])
def jam(request, make_queue, make_gate):
    """Return a function that leaves blocks and pinned arrays pending on a stuck queue."""

    def jam(pool, count):
        queue, gate = make_queue(request.param), make_gate()
        pinned = [pool.host.copy(DATA) for _ in range(count)]
        for buffer in [pool.empty(DATA.shape, DATA.dtype, queue=queue) for _ in range(count)]:
            buffer.write_async(pinned.pop(), wait_for=[gate])
        return gate

    return jam


def test_a_stuck_queue_strands_no_memory_of_the_others(pool, jam):
    gate = jam(pool, 40)

    def work():
        for turn in range(60):
            part = DATA[: DATA.size >> turn % 4]
            with pool.empty(part.shape, part.dtype) as buffer:
                buffer.write_async(pool.host.copy(part))
                np.testing.assert_array_equal(buffer.read(), part)

    start(work).result(60)
    assert pool.stats().driver_allocations <= 40 + 8
    for memory in (pool, pool.host):
        assert eventually(lambda m=memory: m.stats().pending_bytes == 40 * DATA.nbytes)
    pool.trim()
    assert pool.stats().reserved_bytes == 40 * DATA.nbytes
    open_gate(gate)
    assert eventually(lambda: pool.stats().reserved_bytes == 0)


def test_at_the_limit_the_others_use_their_own_memory_and_not_a_stuck_queue_s(
    make_pool, make_queue, jam
):
    pool = make_pool(limit=6 * DATA.nbytes, host_limit=4 * MiB)
    jam(pool, 4)

    def work(queues):
        for turn in range(40):
            with pool.empty(DATA.shape, DATA.dtype, queue=queues[turn % 3]) as buffer:
                buffer.fill(turn)
                if turn % 8 == 7:
                    assert set(buffer.read()) == {turn}

    start(work, [make_queue() for _ in range(3)]).result(20)
    assert pool.stats().peak_reserved_bytes <= 6 * DATA.nbytes


def test_a_stuck_queue_keeps_no_array_of_the_others_alive(pool, jam):
    jam(pool, 4)
    source = DATA.copy()
    source_alive = weakref.ref(source)
    pool.empty(DATA.shape, DATA.dtype).write_async(source)
    del source
    assert eventually(lambda: source_alive() is None)


@isolated
def test_a_new_owner_does_not_inherit_the_failure_of_its_block():
    with clmem.Pool(check=False) as pool:
        gate = cl.UserEvent(pool.context)
        result, failed = pool.upload(DATA), pool.upload(DATA)
        pool.finish()
        failed.fill(1, wait_for=[gate])
        result.copy_from(failed)
        failed.release()
        new = pool.empty(DATA.shape, DATA.dtype)
        assert pool.stats().driver_allocations == 2
        gate.set_status(-5)
        with pytest.raises(clmem.DeviceError):
            pool.finish()
        new.write(DATA)
        np.testing.assert_array_equal(new.read(), DATA)
        with pytest.raises(clmem.DeviceError):
            result.read()
