"""Waits for one command or for all, and reports their failures. Call these with no lock held."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import TYPE_CHECKING

import pyopencl as cl

from . import driver
from .timeline import Command
from .tracker import failure_error
from .waiting import ends_within, is_sole_waiter, poll, status_to_block_from

if TYPE_CHECKING:
    from .core import Core

# How often a long wait asks whether an event before its command has failed.
_FAILURE_CHECK_SECONDS = 0.1


def flush(command: Command) -> None:
    try:
        # A retired command's queue may be forgotten already.
        if command.event is not None and (queue := getattr(command.timeline, "queue", None)):
            queue.flush()
    except cl.Error as error:
        raise driver.translate(error) from error


def wait(core: Core, command: Command) -> None:
    """Wait until `command` has ended. Raise DeviceError if its result is lost."""
    event = command.event
    if event is not None:
        if not core.traits.starts_unflushed:
            flush(command)
        spins = is_sole_waiter()
        has_ended = spins and (ends_within(event, 1) or _spin(core, command, event))
        if not (has_ended and core.locked(core.tracker.retire_up_to, command)):
            _wait_longer(core, command, event, spins)
    if command.failure:
        raise failure_error(command.failure)


def _spin(core: Core, command: Command, event: cl.Event) -> bool:
    """Wait briefly. Earlier commands are retired meanwhile, so that it need not be done after."""
    turns, timeline = core.traits.spin_turns, command.timeline
    with contextlib.suppress(IndexError):  # Without the lock, the commands may change at any time.
        if not core.traits.is_cpu and timeline.in_order and timeline.commands[-1] is command:
            previous = timeline.commands[-2]
            if (earlier := previous.event) is not None and ends_within(earlier, turns):
                core.locked(core.tracker.retire_up_to, previous)
    return ends_within(event, turns)


def _wait_longer(core: Core, command: Command, event: cl.Event, spins: bool) -> None:
    flush(command)
    traits = core.traits
    # On a CPU, spinning takes a processor from the very work that is waited for.
    spins = spins and not traits.is_cpu
    blocks_from = status_to_block_from(event) if traits.can_block else 0

    def has_ended() -> bool:
        status = driver.status_of(event)
        if 0 < status <= blocks_from:
            with contextlib.suppress(cl.Error):  # A failure shows in the status.
                event.wait()
            status = driver.status_of(event)
        return status <= 0

    try:
        while True:
            ended = poll(has_ended, _FAILURE_CHECK_SECONDS, spin=spins)
            if ended and core.locked(core.tracker.retire_up_to, command):
                return
            if failed := command.failed_status():
                raise failure_error(driver.describe_status(failed))
    except cl.Error as error:
        raise driver.translate(error) from error


def wait_for_all(core: Core) -> None:
    """Wait for the commands enqueued so far, whether they succeed or fail."""
    tracker = core.tracker

    def unfinished() -> list[Command]:
        core.catch_up()
        tracker.flush()
        return [command for line in tracker.timelines.values() for command in line.unfinished()]

    for command in core.locked(unfinished):
        poll(partial(core.locked, tracker.retire_up_to, command))
    core.locked(tracker.retire_all)


def finish(core: Core) -> None:
    core.check_open()
    wait_for_all(core)
    with core.enter():
        failure, core.tracker.unreported_failure = core.tracker.unreported_failure, None
    if failure:
        raise failure_error(failure)
    if core.checker:
        core.checker.review()
