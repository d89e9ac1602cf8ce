"""A command fails, on drivers that pass a failure down wait lists and on those that don't."""

import dataclasses
import itertools

import numpy as np
import pytest

import clmem

from ..support import open_gate
from .device import FAILED
from .world import SHARED, World


@pytest.fixture(params=["at once", "late", "never"])
def world(request, kind):
    with World(kind) as world:
        world.passes_failures = request.param
        yield world


@pytest.fixture(params=[False, True], ids=["in-order", "out-of-order"])
def pool(request, world):
    with world.pool(request.param, check=False) as pool:
        yield pool


@pytest.fixture(params=["kernel", "gate"])
def spoil(request, world, pool):
    """Return a function that enqueues a write to a buffer, which is going to fail."""

    def spoil(buffer):
        kernel = world.program.set
        if request.param == "kernel":
            world.fails_next = "kernel"
            pool.run(kernel, buffer.size, buffer, 1)
        else:
            gate = world.gate()
            pool.run(kernel, buffer.size, buffer, 1, wait_for=[gate])
            gate.set_status(FAILED)

    return spoil


def test_reading_the_result_raises_and_other_buffers_are_spared(world, pool, spoil):
    good, bad = pool.zeros(256, np.int32), pool.zeros(256, np.int32)
    good.read()  # Its fill has no event of its own, and would share the fate of the next one.
    spoil(bad)
    for _ in range(2):
        with pytest.raises(clmem.DeviceError):
            bad.read()
    assert not good.read().any()


def test_what_was_copied_from_the_result_is_lost_too(world, pool, spoil):
    bad, copy = pool.zeros(256, np.int32), pool.zeros(256, np.int32, queue=world.queue())
    spoil(bad)
    with pytest.raises(clmem.DeviceError):
        copy.copy_from(bad)
        copy.read()


def test_another_pool_learns_of_a_gate_s_failure_through_any_chain(world, pool):
    with world.pool() as other:
        gate, copy, queue = world.gate(), other.zeros(256, np.int32), world.queue()
        chain = [pool.zeros(256, np.int32, queue=each) for each in (None, None, queue, queue)]
        chain[0].fill(1, wait_for=[gate])
        for source, target in itertools.pairwise(chain):
            target.copy_from(source)
        gate.set_status(FAILED)
        with pytest.raises(clmem.DeviceError):
            copy.copy_from(chain[-1])
            copy.read()


def test_what_another_pool_copied_from_the_result_is_lost_too(world, pool, spoil):
    with world.pool() as other:
        bad, copy = pool.zeros(256, np.int32), other.zeros(256, np.int32)
        spoil(bad)
        with pytest.raises(clmem.DeviceError):
            copy.copy_from(bad)
            copy.read()


def test_finish_raises_once_and_the_block_is_not_recycled(world, pool, spoil):
    with pool.zeros(256, np.int32) as bad:
        spoil(bad)
    with pytest.raises(clmem.DeviceError):
        pool.finish()
    pool.finish()
    assert pool.stats().reserved_bytes == world.held_bytes() == 0
    assert not pool.zeros(256, np.int32).read().any()


def test_memory_outlives_the_commands_ahead_of_a_failed_one(world, pool):
    slow, failing = world.gate(), world.gate()
    with pool.empty(256, np.int32) as buffer:
        buffer.fill(1, wait_for=[slow])
        buffer.fill(2, wait_for=[failing])
    failing.set_status(FAILED)
    pool.trim()
    assert pool.stats().pending_bytes == world.held_bytes() == 1024
    open_gate(slow)
    with pytest.raises(clmem.DeviceError):
        pool.finish()
    assert world.held_bytes() == 0


def test_a_new_owner_does_not_inherit_a_failure(world, pool, spoil):
    with pool.zeros(256, np.int32) as bad:
        spoil(bad)
        with pytest.raises(clmem.DeviceError):
            bad.read()
    assert not pool.zeros(256, np.int32).read().any()


def reuse_after_a_failure(world, fails_on, lends, is_indirect=False):
    """Leave a write held back on a released block, fail a later command, and reuse the block."""
    with world.pool(check=False) as pool:
        slow, failing, other = world.gate(), world.gate(), pool.empty(8, np.int32)
        if lends == "old":
            old = pool(1024)
            world.fill(pool.queue, old, 1, 0, 1024, [slow])
        else:
            old = pool.empty(256, np.int32)
            old.fill(1, wait_for=[slow])
        gate = world.enqueue("marker", world.queue(), [failing]) if is_indirect else failing
        other.fill(2, wait_for=[gate], queue=world.queue() if fails_on == "another" else None)
        other.fill(3)
        old.release()
        new = pool(1024) if lends == "new" else pool.empty(256, np.int32)
        failing.set_status(FAILED)
        if lends == "new":
            world.fill(pool.queue, new, 4, 0, 1024)
        else:
            new.fill(4)
        open_gate(slow)
        new.release()
        pool.queue.finish()
    violations, world.violations = world.violations, []
    return violations


@pytest.mark.parametrize("lends", ["neither", "old", "new"])
@pytest.mark.parametrize("fails_on", ["the same", "another"])
def test_a_failure_lets_no_new_owner_overtake_the_old_one(fails_on, lends):
    with World(SHARED) as world:
        assert reuse_after_a_failure(world, fails_on, lends) == []


@pytest.mark.parametrize("fails_on", ["the same", "another"])
def test_nor_does_a_failure_that_comes_through_another_command(fails_on):
    with World(SHARED) as world:
        assert reuse_after_a_failure(world, fails_on, "old", is_indirect=True) == []


@pytest.mark.parametrize("lends", ["neither", "old", "new"])
def test_the_simulated_driver_reorders_for_a_pool_that_trusts_it(lends):
    with World(SHARED) as world:
        world.traits = dataclasses.replace(world.traits, failure_breaks_order=False)
        violations = reuse_after_a_failure(world, "the same", lends)
        assert "A fill races with an earlier fill." in violations


def test_finish_reports_a_failure_without_waiting_for_a_gate_behind_it(world):
    with world.pool(check=False) as pool:
        failing, late, world.eagerness = world.gate(), world.gate(), 1
        pool.empty(4, np.int32).fill(1, wait_for=[failing])
        pool.empty(99, np.int32).fill(2, wait_for=[late])
        failing.set_status(FAILED)
        with pytest.raises(clmem.DeviceError):
            pool.finish()
        open_gate(late)


def test_the_wait_for_an_async_read_reports_what_it_depended_on(world, pool, spoil):
    bad, copy = pool.zeros(256, np.int32), pool.zeros(256, np.int32)
    spoil(bad)
    with pytest.raises(clmem.DeviceError):
        copy.copy_from(bad)
        copy.read_async(np.empty(256, np.int32)).wait()
