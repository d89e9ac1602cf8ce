"""Holds the events of commands until they have ended, and then gives their times.

It is apart from a pool's tracker, so that it can take other code's commands too, and so that
watching a command changes nothing about when its memory is reused.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import pyopencl as cl

from ..engine import ProfiledEvent

T = TypeVar("T")
# The addresses of a context and a device, and the device's name.
DeviceKey = tuple[int, int, str]
# A command's category, its name, and the bytes that it moves or None.
Label = tuple[str, str, int | None]

_PROPERTIES = cl.command_queue_properties
_TIMES = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END


def take_rows(log: list[T]) -> list[T]:
    """Empty a list to which other threads go on appending."""
    rows = log.copy()
    del log[: len(rows)]
    return rows


@dataclass
class Entry:
    event: ProfiledEvent
    # Whether its queue is one that a pool has made for itself.
    is_own: bool
    device_key: DeviceKey
    label: Label
    # By `perf_counter`, just before the driver's call.
    enqueued_at: float
    # As it was last seen.
    status: int = cl.command_execution_status.QUEUED
    # The device's, in ns: when it was queued, started and ended.
    times: tuple[int, int, int] | None = None

    @property
    def queue(self) -> int:
        return self.event.queue

    @property
    def in_order(self) -> bool:
        return not self.event.queue_properties & _PROPERTIES.OUT_OF_ORDER_EXEC_MODE_ENABLE

    @property
    def is_profiled(self) -> bool:
        return bool(self.event.queue_properties & _PROPERTIES.PROFILING_ENABLE)

    def has_ended(self) -> bool:
        self.status = self.event.status()
        if self.status == 0 and self.is_profiled:
            queued, start, end = map(self.event.time, _TIMES)
            self.times = (queued, start, end) if 0 < start <= end else None
        return self.status <= 0


class CommandLog:
    """Any thread may append an entry's first five fields to `rows`. One at a time may take."""

    def __init__(self) -> None:
        self.rows: list[tuple[ProfiledEvent, bool, DeviceKey, Label, float]] = []
        self._entries: list[Entry] = []

    def unfinished(self) -> list[Entry]:
        return self._entries + [Entry(*row) for row in self.rows.copy()]

    def take_ended(self) -> list[Entry]:
        self._entries += [Entry(*row) for row in take_rows(self.rows)]
        ended: list[Entry] = []
        unfinished: list[Entry] = []
        held_up: set[int] = set()
        for entry in self._entries:
            if entry.queue not in held_up and entry.has_ended():
                ended.append(entry)
            else:
                unfinished.append(entry)
                if entry.in_order:
                    held_up.add(entry.queue)
        self._entries = unfinished
        return ended
