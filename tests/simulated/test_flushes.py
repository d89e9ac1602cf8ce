"""Flushes that random programs cannot miss, because another one soon covers for them."""

import numpy as np
import pytest

from clmem.background.visits import visit

from ..support import open_gate


def test_the_queue_of_an_event_in_wait_for_is_flushed(world):
    with world.pool() as pool:
        event = world.enqueue("marker", world.queue())
        assert not pool.zeros(256, np.int32).read(wait_for=[event]).any()


@pytest.mark.parametrize("method", ["read_async", "write_async"])
def test_an_async_transfer_ends_with_no_further_call(world, method):
    with world.pool() as pool:
        buffer = pool.zeros(256, np.int32, queue=world.queue())
        event = getattr(buffer, method)(np.ones(256, np.int32), queue=pool.queue)
        while world.step():
            pass
        assert world.objects[event.int_ptr].status == 0


def test_a_request_at_the_limit_starts_the_work_that_it_waits_for(world):
    with world.pool(limit=1024) as pool:
        pool.zeros(64, np.int32, queue=world.queue()).release()
        assert not pool.zeros(256, np.int32).read().any()


def test_a_new_queue_waits_for_the_past_of_a_buffer_that_was_lent_while_busy(world):
    with world.pool() as pool:
        pool.zeros(256, np.int32).release()
        lent, queue = pool(1024), world.queue()
        pool.add_queue(queue)
        world.wait(world.fill(queue, lent, 1, 0, 1024))
        assert world.violations == []


def test_a_small_write_does_not_wait(world):
    with world.pool() as pool:
        gate, buffer = world.gate(), pool.empty(256, np.int32)
        buffer.write(np.ones(256, np.int32), wait_for=[gate])
        open_gate(gate)
        assert buffer.read().all()


@pytest.mark.parametrize("is_retired", [False, True])
def test_a_trim_ends_with_no_worker_once_another_pool_has_sent_the_array(world, is_retired):
    with world.pool() as owner, world.pool() as other:
        gate = world.gate()
        other.empty(256, np.int32).write_async(owner.host.zeros(256, np.int32), wait_for=[gate])
        owner.host.trim()
        world.run_all()
        if is_retired:
            other.finish()
        assert owner.host.stats().reserved_bytes == world.held_bytes(pinned=True) == 0


def test_a_device_that_answers_every_marker_late_still_has_its_stale_blocks_evicted(world):
    world.eagerness = 0
    with world.pool(check=False) as pool:
        pool.empty(3 << 16, np.uint8).release()
        with pool.empty(4 << 16, np.uint8):
            for _ in range(3):
                world.run_all()
                visit(world.states()[0])
            assert world.held_bytes() == 4 << 16
