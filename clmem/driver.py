"""What differs between drivers, and the pyopencl entry points that the hot paths use."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import starmap
from typing import Any

import pyopencl as cl
from pyopencl import _cl

from .errors import DeviceError

STATUS: Any = cl.event_info.COMMAND_EXECUTION_STATUS
RUNNING = int(cl.command_execution_status.RUNNING)
SUBMITTED = int(cl.command_execution_status.SUBMITTED)
QUEUED = int(cl.command_execution_status.QUEUED)

_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)
# What NVIDIA answers to every call, status queries included, once a kernel has faulted.
_CONTEXT_LOST = -9999
OWN = object()


class DriverShortageError(DeviceError):
    """The driver said that it is out of memory, which the recovery ladder may mend."""


def own(queue: Any) -> cl.CommandQueue:
    """Mark a queue's wrapper as clmem's, so that `install` does not take it for a user's."""
    queue._clmem_mark, queue._clmem_caught = OWN, []
    marked: cl.CommandQueue = queue
    return marked


@dataclass(frozen=True)
class Traits:
    """The facts about a device and its driver that change what clmem does."""

    alignment: int
    has_own_memory: bool
    is_cpu: bool
    # How long a wait spins at first. Intel's CPU runtime slows down beside a spinning thread.
    # Other CPU drivers get longer, because on a CPU the rest of the wait sleeps.
    spin_turns: int
    # NVIDIA: releasing any buffer waits for the running kernel, and pyopencl holds the GIL.
    release_waits: bool
    # NVIDIA crashes if overlapping sub-buffers are held together. PoCL 7 crashes unless a
    # sub-buffer is held until its command ends.
    hold_sub_buffers: bool
    # Intel aborts at exit over a callback on an event that is still held back.
    arm_only_running: bool
    # The status at which a command that is held back stays.
    held_status: int
    # Intel's own exit handler waits for the work on every queue that was not released.
    exit_waits_for_queues: bool
    # NVIDIA starts commands by itself, so a short wait is over sooner with no flush before it.
    starts_unflushed: bool
    # NVIDIA: `Event.wait` also waits for other queues' kernels.
    can_block: bool
    # Oclgrind is not thread-safe, runs commands inside flush, and reports no map count.
    is_simulator: bool


def traits_of(device: cl.Device) -> Traits:
    platform = device.platform.name
    is_cpu = bool(device.type & cl.device_type.CPU)
    try:
        shares_memory = bool(device.host_unified_memory)
    except cl.Error:  # The query is deprecated, and a driver may refuse it.
        shares_memory = is_cpu
    return Traits(
        alignment=device.mem_base_addr_align // 8,
        has_own_memory=not shares_memory,
        is_cpu=is_cpu,
        spin_turns=(20 if "Intel" in platform else 2000) if is_cpu else 200,
        release_waits="NVIDIA" in platform,
        hold_sub_buffers="NVIDIA" not in platform,
        arm_only_running="Intel" in platform,
        held_status=SUBMITTED if "Intel" in platform else QUEUED,
        exit_waits_for_queues="Intel" in platform,
        starts_unflushed="NVIDIA" in platform,
        can_block="NVIDIA" not in platform,
        is_simulator="Oclgrind" in platform,
    )


def status_of(event: Any) -> int:
    """Return 0 for a completed event, a negative code for a failed one, else a positive one."""
    try:
        status: int = event.get_info(STATUS)
    except cl.Error as error:
        if error.code != _CONTEXT_LOST:
            raise
        return _CONTEXT_LOST
    return status


def synchronize(event: Any) -> int:
    """Wait for an event that is seen to be complete. Return 0, or a negative code if it failed."""
    try:
        event.wait()
    except cl.Error as error:
        # Intel shows a command behind a failed event as complete, and owns up only here.
        if error.code != cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
            raise
        return int(error.code)
    return 0


def describe_status(status: int) -> str:
    # Not with a name: a user event may fail with any number, which then means something else.
    if status == _CONTEXT_LOST:
        return f"status {status} (an illegal memory access, which ends the whole context)"
    return f"status {status}"


def translate(error: cl.Error) -> DeviceError:
    if getattr(error, "code", None) in _OUT_OF_MEMORY:
        return DriverShortageError(str(error))
    message = f"The OpenCL driver refused a call: {error}"
    if getattr(error, "code", None) == cl.status_code.INVALID_CONTEXT:
        message += ". Keep a reference to the Context: on Intel a queue does not hold it."
    return DeviceError(message)


def marker(queue: cl.CommandQueue, waits: list[cl.Event] | None) -> cl.Event:
    return cl.enqueue_marker(queue, wait_for=waits)


def barrier(queue: cl.CommandQueue, waits: list[cl.Event] | None) -> cl.Event:
    return cl.enqueue_barrier(queue, wait_for=waits)


def caught_on(queue: Any) -> list[cl.Event]:
    """Return where transfers on an `own` queue leave their events. The caller clears it."""
    events: list[cl.Event] = queue._clmem_caught
    return events


def _catching(transfer: Any) -> Any:
    """Wrap a host transfer so that its event is also left in `caught_on(queue)`.

    Ctrl-C strikes as a C call returns. The event would be dropped there, and would wait for the
    transfer, holding the GIL: for ever, if Python has yet to open a gate ahead of it. `extend`
    stores it with no Python code in between, which `enqueue_copy`, being Python, cannot do.
    """

    def call(*arguments: Any) -> Any:
        events = arguments[0]._clmem_caught
        events.extend(starmap(transfer, (arguments,)))
        return events[-1]

    return call


# These are private to pyopencl, as are `Kernel._set_arg_buf` and `_set_arg_null`. They also save
# the 1 µs that `enqueue_copy` takes to choose among them.
write_buffer = _catching(_cl._enqueue_write_buffer)
read_buffer = _catching(_cl._enqueue_read_buffer)
write_rectangle = _catching(_cl._enqueue_write_buffer_rect)
read_rectangle = _catching(_cl._enqueue_read_buffer_rect)
write_image = _catching(_cl._enqueue_write_image)
read_image = _catching(_cl._enqueue_read_image)


def sharing(call: Any, events: list[cl.Event]) -> Any:
    """Wrap `call` so that it leaves a twin of its event in `events`.

    Dropping pyopencl's own event for a transfer waits for it, holding the GIL. The twin doesn't.
    """

    def share(*arguments: Any) -> Any:
        event = call(*arguments)
        events.append(cl.Event.from_int_ptr(event.int_ptr))
        return event

    return share
