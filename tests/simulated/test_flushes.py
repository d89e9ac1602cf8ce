"""Flushes that random programs cannot miss, because another one soon covers for them."""

import numpy as np
import pytest

from .world import cl


def test_the_queue_of_an_event_in_wait_for_is_flushed(world):
    with world.pool() as pool:
        event = cl.enqueue_marker(world.queue())
        assert not pool.zeros(256, np.int32).read(wait_for=[event]).any()


@pytest.mark.parametrize("method", ["read_async", "write_async"])
def test_an_async_transfer_ends_with_no_further_call(world, method):
    with world.pool() as pool:
        buffer = pool.zeros(256, np.int32, queue=world.queue())
        event = getattr(buffer, method)(np.ones(256, np.int32), queue=pool.queue)
        while world.device.step():
            pass
        assert event.command_execution_status == 0


def test_a_request_at_the_limit_starts_the_work_that_it_waits_for(world):
    with world.pool(limit=1024) as pool:
        pool.zeros(64, np.int32, queue=world.queue()).release()
        assert not pool.zeros(256, np.int32).read().any()


def test_a_new_queue_waits_for_the_past_of_a_buffer_that_was_lent_while_busy(world):
    with world.pool() as pool:
        pool.zeros(256, np.int32).release()
        lent, queue = pool(1024), world.queue()
        pool.add_queue(queue)
        cl.enqueue_fill_buffer(queue, lent, b"\1", 0, 1024).wait()
        assert world.device.violations == []
