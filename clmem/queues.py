"""Learns a pool's queues, forgets dropped ones, and checks callers' wait lists."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyopencl as cl

from . import driver
from .errors import ArgumentError, DeviceError
from .ordering import is_in_use
from .timeline import Timeline

if TYPE_CHECKING:
    from .core import Core


class Queues:
    def __init__(self, core: Core, queue: cl.CommandQueue) -> None:
        self._core = core
        self._timelines = core.tracker.timelines
        self.main = self._timelines[queue.int_ptr] = Timeline(queue, core.refresh)
        self._review_above = 8
        core.returns.note_queues()

    def timeline(self, queue: cl.CommandQueue) -> Timeline:
        if not isinstance(queue, cl.CommandQueue):
            raise ArgumentError(
                f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}."
            )
        timeline = self._timelines.get(queue.int_ptr)
        if timeline is None or timeline.last_marker is not None:
            return self._core.locked(self._learn, queue)
        return timeline

    def _learn(self, queue: cl.CommandQueue) -> Timeline:
        core = self._core
        core.check_open()
        if timeline := self._timelines.get(queue.int_ptr):
            timeline.last_marker = None
            return timeline
        if queue.context != core.context or queue.device != core.device:
            raise ArgumentError(
                f"The queue is on {queue.device.name.strip()} in {queue.context!r}, but the pool "
                f"is on {core.device_name} in {core.context!r}. "
                "Make it with pyopencl.CommandQueue(pool.context, pool.queue.device)."
            )
        if len(self._timelines) > self._review_above:
            core.tracker.retire_all()
            self.forget_dropped()
            self._review_above = 2 * len(self._timelines) + 8
        timeline = Timeline(queue, core.refresh)
        try:
            self._timelines[queue.int_ptr] = timeline
            core.returns.note_queues()
            if core.returns.has_lent:
                # Buffers that were lent while busy were ordered only on the queues known then.
                busy = [b for b in core.cache.blocks if b.lent and b.is_owned and is_in_use(b)]
                core.returns.hold_back([timeline], busy)
        except BaseException:
            # Markers may be on the queue already, so it stays known until they end.
            core.returns.sole_timeline = None
            raise
        core.watch()
        return timeline

    def forget_dropped(self) -> None:
        """Forget the queues that only the pool still holds. Needs the lock."""
        core = self._core
        for key, timeline in list(self._timelines.items()):
            if timeline is self.main or timeline.commands:
                continue
            if timeline.last_marker is None:
                # The driver's count, unlike a wrapper's life, also sees the user's other wrappers.
                if timeline.queue.reference_count > 1:
                    continue
                if core.returns.has_lent:
                    timeline.last_marker = core.tracker.fence(timeline, ())
                    continue
            del self._timelines[key]
            core.trash.append(timeline.queue)
            del timeline.queue
            core.returns.note_queues()

    def gates(self, wait_for: Iterable[cl.Event] | None, caller: str) -> list[cl.Event]:
        """Return a caller's wait list, checked, with the events' queues flushed."""
        if wait_for is None:
            return []
        self._core.check_open()
        events = list(wait_for) if isinstance(wait_for, Iterable) else None
        if events is None or not all(isinstance(event, cl.Event) for event in events):
            raise ArgumentError(
                f"{caller}: wait_for must be a list of pyopencl events, not {wait_for!r}."
            )
        try:
            return [self._gate(event, caller) for event in events]
        except cl.Error as error:
            raise driver.translate(error) from error

    def _gate(self, event: cl.Event, caller: str) -> cl.Event:
        if event.get_info(cl.event_info.CONTEXT) != self._core.context:
            raise ArgumentError(
                f"{caller}: an event in wait_for belongs to another context. "
                "Wait for it on the host instead."
            )
        status = driver.status_of(event)
        if status < 0:
            raise DeviceError(
                f"{caller}: an event in wait_for has failed with {driver.describe_status(status)}."
            )
        # Intel cannot name a queue that the user has dropped, but dropping it has flushed it.
        with contextlib.suppress(cl.LogicError):
            if status > 0 and (queue := event.command_queue) is not None:
                queue.flush()
        # A new wrapper is safe to drop, which that of a host transfer is not.
        return cl.Event.from_int_ptr(event.int_ptr)
