"""The wrapped driver catches the mistakes that the other tests rely on it to catch."""

import ctypes

import numpy as np
import pytest

from ..table import intercept
from .device import FAILED, HANG
from .world import SHARED, World


@pytest.fixture
def buffer(world):
    world.eagerness = 0
    buffer = world.objects[world.clCreateBuffer(world.context.int_ptr, 1, 8192, 0, 0)]
    yield buffer
    world.run_all()
    if buffer.references:
        release(world, buffer.int_ptr)


def release(world, address):
    world.call("clReleaseMemObject", address)


def fill(world, queue, buffer, wait_for=None):
    return world.fill(queue, buffer, 1, 0, 1024, wait_for)


def noted(world):
    violations, world.violations = world.violations, []
    return violations


@pytest.mark.parametrize("flushes", [False, True])
def test_a_wait_behind_an_unflushed_queue_is_noted(world, buffer, flushes):
    first = world.queue()
    event = fill(world, world.queue(), buffer, [fill(world, first, buffer)])
    if flushes:
        first.flush()
    world.wait(event)
    assert noted(world) == ([] if flushes else [HANG])


def test_an_engine_whose_flushes_are_lost_is_noted(world):
    with world.pool(check=False) as pool, intercept(clFlush=lambda queue: 0):
        assert not pool.zeros(256, np.int32).read().any()
    assert set(noted(world)) == {HANG}


def test_commands_out_of_order_race_and_run_in_either_order(world, buffer):
    orders, queue = set(), world.queue(out_of_order=True)
    for _ in range(8):
        events = [fill(world, queue, buffer), fill(world, queue, buffer)]
        assert noted(world) == ["A fill races with an earlier fill."]
        queue.flush()
        world.step()
        orders.add(tuple(event.status == 0 for event in events))
        queue.finish()
    assert orders == {(True, False), (False, True)}


def test_a_release_under_a_command_is_noted(world, buffer):
    fill(world, world.queue(), buffer)
    release(world, buffer.int_ptr)
    assert noted(world) == ["Memory was released under a fill."]


def test_a_callback_on_a_discrete_device_is_noted(world, buffer):
    world.callback_mode = "never"
    world.clSetEventCallback(fill(world, world.queue(), buffer).int_ptr, 0, 0, 0)
    assert len(noted(world)) == world.has_own_memory


def test_a_failed_event_in_a_wait_list_is_noted(world, buffer):
    gate = world.gate()
    gate.set_status(FAILED)
    fill(world, world.queue(), buffer, [gate])
    assert noted(world) == ["A fill was made to wait for a failed event."]


def test_a_change_of_host_memory_under_a_transfer_is_noted(world, buffer):
    array = np.zeros(256, np.int32)
    event = world.transfer("clEnqueueWriteBuffer", world.queue(), buffer, array)
    array[0] = 1
    world.wait(event)
    assert noted(world) == ["Host memory changed under a write."]


def test_what_was_read_shows_only_after_a_wait(world, buffer):
    array, queue = np.zeros(256, np.int32), world.queue()
    fill(world, queue, buffer)
    event = world.transfer("clEnqueueReadBuffer", queue, buffer, array)
    world.run_all()
    assert event.status == 0 and not array.any()
    world.wait(event)
    assert (array == 1).all()


def test_each_kind_of_device_has_its_own_rule_for_sub_buffers(world, buffer, kind):
    def cut(*region):
        region = (ctypes.c_size_t * 2)(*region)
        return world.clCreateSubBuffer(buffer.int_ptr, 0, 0, ctypes.addressof(region), 0)

    held, used = cut(0, 8192), cut(4096, 4096)
    command = fill(world, world.queue(), world.objects[used])
    command.run = None
    release(world, used)
    release(world, held)
    assert noted(world) == [
        "Memory was released under a fill."
        if kind == SHARED
        else "Sub-buffers that overlap were held together."
    ]


@pytest.mark.parametrize(
    ("function", "leak"),
    [
        ("clReleaseMemObject", "Memory"),
        ("clReleaseEvent", "Command"),
        ("clReleaseCommandQueue", "Queue"),
        ("clReleaseContext", "Context"),
    ],
)
def test_leaks_are_noted(function, leak):
    lost = []
    with World(SHARED) as world:
        with intercept(**{function: lambda x: lost.append(x) or 0}), world.pool() as pool:
            pool.zeros(256, np.int32)
        assert set(world.leaks()) == {leak}
        for address in lost:
            world.call(function, address)
