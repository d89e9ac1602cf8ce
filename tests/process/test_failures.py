"""A failed command raises for whoever needs its result, and a stuck queue harms no other."""

import contextlib
import itertools
import random
import sys
import time
import weakref

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.pool import engine_of

from ..isolated import isolated
from ..model import EFFORT, Failing, Model, quick_collections
from ..operations import OPERATIONS, UNSEEN
from ..support import SOURCE, KiB, MiB, eventually, open_gate
from ..survival import assert_all_returns, start
from ..table import REAL, intercept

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
def test_a_failure_reaches_another_pool_s_copy_through_any_chain():
    for pool, queue, gate in situations(check=False):
        with clmem.Pool(cl.CommandQueue(pool.context), check=False) as other:
            chain = [pool.upload(DATA, queue=each) for each in (queue, queue, None, None)]
            copy = other.upload(DATA)
            chain[0].fill(1, wait_for=[gate])
            for source, target in itertools.pairwise([*chain, copy]):
                target.copy_from(source)
            time.sleep(0.1)
            gate.set_status(-5)
            with pytest.raises(clmem.DeviceError):
                copy.read()


@isolated
def test_a_gate_that_a_command_gets_in_two_ways_may_fail():
    """Intel's runtime crashes if the driver is told of both."""
    for pool, queue, unused in situations(check=False):
        open_gate(unused)  # NVIDIA hangs if a context goes with a user event that is unset.
        with clmem.Pool(cl.CommandQueue(pool.context), check=False) as other:
            add = pool.build(SOURCE).add
            for _ in range(10):
                x, y, gate = pool.upload(DATA), pool.upload(DATA), cl.UserEvent(pool.context)
                x.fill(1, queue=queue, wait_for=[gate])
                pool.run(add, KiB, x, 1, wait_for=[gate])
                y.fill(1, wait_for=[gate])
                copy = other.empty_like(y)
                copy.copy_from(y)
                time.sleep(0.03)
                gate.set_status(-5)
                for each in (x, copy):
                    with pytest.raises(clmem.DeviceError):
                        each.read()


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


SLOW = """
kernel void slow(global int *y, global const int *x, int turns) {
    volatile int v = 0;
    for (int i = 0; i < turns; i++) v += i;
    *y = ((volatile global const int *)x)[0];
}
"""


@isolated
@pytest.mark.parametrize("fails_on", ["the same queue", "another queue"])
@pytest.mark.parametrize("overtaker", ["a new owner", "the same owner"])
def test_a_failure_lets_nothing_overtake_a_running_kernel(fails_on, overtaker):
    with clmem.Pool(check=False) as pool:
        slow, gate = pool.build(SLOW).slow, cl.UserEvent(pool.context)
        x, y, other = pool.upload(DATA + 1), pool.zeros(1, np.int32), pool.zeros(8, np.int32)
        pool.run(slow, 1, y, x, 0).wait()
        queue = pool.queue if fails_on == "the same queue" else cl.CommandQueue(pool.context)
        pool.finish()
        running = pool.run(slow, 1, y, x, 100_000_000)
        pool.queue.flush()
        other.fill(1, queue=queue, wait_for=[gate])
        other.fill(2)
        gate.set_status(-5)
        if overtaker == "a new owner":
            x.release()
            x = pool.empty(DATA.shape, DATA.dtype)
        x.fill(-1)
        pool.queue.flush()
        running.wait()
        assert y.read(queue=cl.CommandQueue(pool.context)) == 1


@isolated
def test_a_gate_may_open_after_its_command_has_failed():
    """PoCL 3.1 aborts if the command's event was freed meanwhile, and its memory used again."""
    pool = clmem.Pool(check=False)
    for _ in range(200):
        late, failing = cl.UserEvent(pool.context), cl.UserEvent(pool.context)
        pool.empty(4, np.int32).fill(6, wait_for=[failing])
        pool.empty(99, np.int32).fill(1, wait_for=[late])
        failing.set_status(-1)
        with pytest.raises(clmem.DeviceError):
            pool.finish()
        litter = [bytes(size) + b"x" for size in range(520, 900, 8)]
        for event in [cl.UserEvent(pool.context) for _ in range(4)]:
            open_gate(event)
        open_gate(late)
        del litter


@isolated
def test_an_async_copy_s_wait_reports_the_failure_of_what_it_depended_on():
    for pool, queue, gate in situations():
        source, copy = pool.upload(DATA, queue=queue), pool.upload(DATA)
        out = pool.host.empty(DATA.shape, DATA.dtype)
        pool.finish()
        source.fill(1, wait_for=[gate])
        copy.copy_from(source)
        event = copy.read_async(out)
        time.sleep(0.1)
        gate.set_status(-5)
        for _ in range(2):
            with pytest.raises(clmem.DeviceError, match="failed"):
                event.wait()


@isolated
def test_after_a_failure_commands_are_still_retired_in_batches():
    def count_waits(pool):
        x, gate, waits = pool.zeros(4, np.int32), cl.UserEvent(pool.context), []
        cl.enqueue_marker(pool.queue, wait_for=[gate])
        for _ in range(50):
            x.fill(1)
        with intercept(clWaitForEvents=lambda *a: waits.append(a) or REAL["clWaitForEvents"](*a)):
            open_gate(gate)
            pool.queue.finish()
            pool.finish()
        return len(waits)

    for pool, queue, gate in situations(check=False):
        pool.empty(4, np.int32, queue=queue).fill(1, wait_for=[gate])
        gate.set_status(-5)
        with pytest.raises(clmem.DeviceError):
            pool.finish()
        assert min(count_waits(pool) for _ in range(5)) < 25


class FailingModel(Failing, Model):
    def begin_step(self):
        if self.gates and self.chance(0.2):
            # PoCL crashes if a command fails just as the one ahead of it ends.
            state = engine_of(self.pool).state
            state.flush()
            for _ in range(5):
                time.sleep(0.005)
                assert eventually(lambda: state.stands_still())
            self.gates.pop(self.random.randrange(len(self.gates))).set_status(-5)


@isolated
@pytest.mark.parametrize("queues", [1, 3])
def test_random_programs_whose_gates_fail_never_read_wrong_values(queues):
    pool = clmem.Pool()
    program, names = pool.build(SOURCE), [name for name in OPERATIONS if name not in UNSEEN]
    pool.zeros(4, np.int32)[::2].copy()  # Builds the kernel that copies views, for all the pools.
    # Intel's runtime crashes if two events in one wait list fail, which takes a second queue.
    if "Intel" in pool.device.platform.name:
        queues, names = 1, [name for name in names if name != "add_queue"]
    with quick_collections():
        for seed in range(8 * EFFORT):
            model, choices = FailingModel(pool.context, program, queues=queues), random.Random(seed)
            for _ in range(60):
                model.perform(choices.choice(names), choices.random())
            model.close()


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


@isolated
def test_a_call_behind_other_code_s_failed_command_is_never_silently_lost():
    with clmem.Pool(check=False) as pool:
        x, add = pool.zeros(KiB, np.int32), pool.build(SOURCE).add
        add(KiB, x, 0)
        pool.finish()
        gate = cl.UserEvent(pool.context)
        barrier = cl.enqueue_barrier(pool.queue, wait_for=[gate])
        add(KiB, x, 1)
        pool.queue.flush()
        gate.set_status(-5)
        assert eventually(lambda: barrier.command_execution_status <= 0)
        with contextlib.suppress(clmem.DeviceError):  # Intel runs the kernel all the same.
            assert x.read().all()
