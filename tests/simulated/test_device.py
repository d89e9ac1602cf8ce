"""The simulated driver catches the mistakes that the other tests rely on it to catch."""

import numpy as np
import pytest

from .device import DISCRETE, SHARED, HangError
from .world import World, cl


def new_buffer(world):
    return cl.Buffer(world.context, cl.mem_flags.READ_WRITE, 1024)


def fill(queue, buffer, wait_for=None):
    return cl.enqueue_fill_buffer(queue, buffer, b"\1", 0, buffer.size, wait_for)


def test_a_wait_behind_an_unflushed_queue_hangs():
    world = World(SHARED)
    buffer, first, second = new_buffer(world), world.queue(), world.queue()
    event = fill(second, buffer, [fill(first, buffer)])
    with pytest.raises(HangError):
        event.wait()
    first.flush()
    event.wait()
    assert world.device.violations == []


def test_commands_out_of_order_race_and_run_in_either_order():
    orders = set()
    for seed in range(8):
        world = World(SHARED, seed)
        buffer, queue = new_buffer(world), world.queue(out_of_order=True)
        events = [fill(queue, buffer), fill(queue, buffer)]
        assert world.device.violations == ["A fill races with an earlier fill."]
        queue.flush()
        world.device.step()
        orders.add(tuple(event._object.status == 0 for event in events))
    assert orders == {(True, False), (False, True)}


def test_a_release_under_a_command_is_noted():
    world = World(SHARED)
    fill(world.queue(), new_buffer(world))
    assert world.device.violations == ["Memory was released under a fill."]


def test_a_change_of_host_memory_under_a_transfer_is_noted():
    world = World(SHARED)
    buffer, array = new_buffer(world), np.zeros(1024, np.uint8)
    event = cl.enqueue_copy(world.queue(), buffer, array, is_blocking=False)
    array[0] = 1
    del event
    assert world.device.violations == ["Host memory changed under a write."]
    assert world.device.blocking_drops == 1


@pytest.mark.parametrize(
    ("kind", "violation"),
    [
        (SHARED, "Memory was released under a fill."),
        (DISCRETE, "Sub-buffers that overlap were held together."),
    ],
)
def test_each_kind_of_device_has_its_own_rule_for_sub_buffers(kind, violation):
    world = World(kind)
    buffer = new_buffer(world)
    held = buffer.get_sub_region(0, 1024)
    fill(world.queue(), buffer.get_sub_region(512, 512))
    assert world.device.violations == [violation]
    held.release()
