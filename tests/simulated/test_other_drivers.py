"""What the sources of Intel's GPU driver and of AMD's runtime say that they do."""

import dataclasses
import gc
import threading

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.diagnostics.timeline import Timeline
from clmem.engine import wait_for_foreign
from clmem.pool import engine_of

from ..clocks import PacedClock, using
from ..support import MiB, eventually, open_gate
from ..survival import start
from .device import SUBMITTED
from .world import OTHER, World

N = 256
RAMP = np.arange(N, dtype=np.int32)


@pytest.fixture(params=[False, True], ids=["no-worker", "worker"])
def world(request):
    with World(OTHER, has_worker=request.param) as world, using(PacedClock(10)):
        world.eagerness = 1
        yield world
        # A thread that has waited in the driver lets go a moment later.
        assert eventually(lambda: gc.collect() is None or not world.leaks()), world.leaks()


def without(world, **traits):
    world.traits = dataclasses.replace(world.traits, **traits)


def test_pinned_memory_takes_none_of_the_device_s(world):
    with world.pool(check=False) as pool:
        array = pool.host.zeros(MiB, np.uint8)
        with pool.upload(array):
            assert world.held_bytes() == MiB
            assert world.held_bytes(pinned=True) == pool.host.stats().reserved_bytes > 0


def test_it_would_without_intel_s_flag(world):
    without(world, pinning_flags=int(cl.mem_flags.ALLOC_HOST_PTR))
    with world.pool(check=False) as pool:
        pool.host.zeros(MiB, np.uint8)
        assert world.held_bytes() >= MiB


WAITS = {
    "read": lambda pool, x: x.read(),
    "finish": lambda pool, x: pool.finish(),
    "fetch": lambda pool, x: x.fetch().result(),
    "read_async": lambda pool, x: x.read_async(np.empty_like(RAMP)).wait(),
    "map": lambda pool, x: list(pool.map(lambda y: x, [RAMP])),
    "another queue": lambda pool, x: x.read(queue=pool.queue.scheduler.queue()),
}


@pytest.mark.parametrize("out_of_order", [False, True])
@pytest.mark.parametrize("wait", WAITS)
def test_a_reset_ends_every_wait_with_an_error_and_the_pool_closes(world, wait, out_of_order):
    with world.pool(out_of_order, check=False) as pool:
        x = pool.upload(RAMP)
        x.read()
        world.is_reset = True
        for _ in range(30):
            world.program.add(N, x, 1)
        with pytest.raises(clmem.DeviceError, match="reset of the device"):
            start(WAITS[wait], pool, x).result(30)


def test_the_worker_ends_a_future_after_a_reset():
    with World(OTHER, has_worker=True) as world, world.pool(check=False) as pool:
        x = pool.upload(RAMP)
        x.read()
        world.eagerness, world.is_reset = 1, True
        assert "reset of the device" in str(x.fetch().exception(30))


def test_a_request_at_the_limit_outlasts_a_reset(world):
    with world.pool(limit=4 * N, check=False) as pool:
        world.is_reset = True
        pool.empty(N // 2, np.int32).fill(1)
        assert start(pool.empty, N, np.int32).result(30).size == N


def test_a_reset_ends_the_waits_for_pinning_and_for_another_context_s_array(world):
    with world.pool(check=False) as pool:
        world.is_reset = True
        with pytest.raises(clmem.OutOfMemoryError, match="reset of the device"):
            pool.host.empty(N, np.int32)
        with pytest.raises(clmem.DeviceError, match="reset of the device"):
            wait_for_foreign(world.queue(), [], world.traits)


def test_a_reset_ends_the_wait_for_an_array_s_event_on_another_queue(world):
    queue, world.is_reset = world.queue(), True
    lost = world.enqueue("marker", queue)
    queue.flush()
    world.is_reset = False
    with pytest.raises(clmem.DeviceError, match="reset of the device"):
        start(wait_for_foreign, world.queue(), [lost], world.traits).result(30)


@pytest.mark.filterwarnings("ignore:The timeline has no times")
def test_a_timeline_closes_after_a_reset(world, tmp_path):
    with world.pool(check=False) as pool:
        x = pool.upload(RAMP)
        x.read()

        world.only_polls = True

        def record():
            with Timeline(tmp_path / "timeline.json").following(engine_of(pool)):
                world.is_reset = True
                for _ in range(200):
                    world.program.add(N, x, 1)

        start(record).result(30)
        assert (tmp_path / "timeline.json").read_text().count('"add"') == 200


def test_a_request_does_not_wait_for_ever_for_a_loan_that_ended_in_a_reset(world):
    with world.pool(limit=4 * N, spill=True, check=False) as pool:
        x = pool.upload(RAMP)
        x.read()
        world.is_reset = True
        with x.borrow():
            pass
        assert isinstance(start(pool.zeros, N, np.int32).exception(30), clmem.Error)


def test_a_command_that_is_held_back_is_not_lost_before_it_reaches_the_device(world):
    with world.pool(check=False) as pool:
        x, gate = pool.upload(RAMP), world.gate()
        x.read()
        world.is_reset = True
        world.program.add(N, x, 1)
        pool.empty(N, np.int32).fill(1, wait_for=[gate])
        assert eventually(lambda: pool.stats() and world.states()[0].count_in_flight() == 1)
        assert pool.stats().pending_bytes == 4 * N
        open_gate(gate)


def test_a_long_kernel_is_waited_for_on_another_thread_and_is_no_failure(world):
    with world.pool(check=False) as pool:
        x = pool.upload(RAMP)
        x.read()
        world.eagerness, waiters = 0, []
        running = world.gate()  # It stands for the time that the kernel takes.
        world.program.add(N, x, 1)
        kernel = world.commands[-1]
        kernel.status, kernel.earlier = SUBMITTED, kernel.earlier | running.bit
        world.only_polls = True

        def end_kernel(name):
            if name == "clWaitForEvents" and not waiters:
                waiters.append(threading.get_ident())
                open_gate(running)
                world.only_polls = False

        world.before_call = end_kernel
        assert (x.read() == RAMP + 1).all()
        assert waiters and threading.get_ident() not in waiters


def use_events_of_queues_that_go(world):
    world.only_polls, world.eagerness = True, 1
    source, target = world.pool(check=False), world.pool(check=False)
    gate, foreign = world.gate(), world.queue()
    x, y = source.empty(N, np.int32), target.empty(N, np.int32)
    x.fill(1, wait_for=[gate, world.enqueue("marker", foreign, [gate])])
    y.copy_from(x)
    open_gate(gate)
    target.close()
    source.close()


def test_no_event_is_held_beyond_its_queue(world):
    use_events_of_queues_that_go(world)
    assert not world.violations


def test_one_would_be_if_the_driver_were_taken_to_hold_the_queue():
    with World(OTHER) as world:
        without(world, events_need_queue=False)
        use_events_of_queues_that_go(world)
        assert "queue" in world.violations.pop()
        world.violations.clear()


def test_a_timeline_holds_the_queues_of_its_events():
    with World(OTHER) as world:
        pool = world.pool(check=False)
        world.only_polls, world.eagerness, log = True, 1, []
        world.states()[0].attach_command_log(log)
        pool.zeros(N, np.int32)
        pool.close()
        assert pool.queue.references == len(log) == 1
        log.clear()


@pytest.mark.parametrize("kind", ["launch", "transfer"])
def test_an_event_that_the_user_keeps_holds_its_queue(kind):
    with World(OTHER) as world:
        with world.pool(check=False) as pool:
            x = pool.zeros(N, np.int32)
            is_launch = kind == "launch"
            event = pool.run(world.program.add, N, x, 1) if is_launch else x.write_async(RAMP)
        assert isinstance(event, cl.Event) and pool.queue.references == 1
        del event
        assert pool.queue.references == 0
