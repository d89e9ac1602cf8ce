"""Writes a timeline in the JSON format of Chrome's traces. docs/timeline.md describes it."""

from __future__ import annotations

import functools
import json
import math
import os
from dataclasses import dataclass, field
from time import perf_counter

from .command_log import DeviceKey, Entry
from .output import OutputFile

_quoted = functools.lru_cache(1024)(json.dumps)


@dataclass
class _Row:
    number: int
    # When its last command ended, in ns, and the device's offset then.
    free_from: int = 0
    offset: int | None = None

    def fit(self, start: int, end: int, offset: int) -> tuple[int, int]:
        """Turn a command's times on the device into the timeline's."""
        # Other code's blocking call is reported once it returns, perhaps after later commands.
        if self.offset is not None and end + self.offset < self.free_from:
            return start + self.offset, end + self.offset
        start = max(start + offset, self.free_from)
        self.free_from, self.offset = max(start, end + offset), offset
        return start, self.free_from


@dataclass
class _Queue:
    name: str
    # A viewer drops commands that overlap in one row, so an out-of-order queue may need several.
    rows: list[_Row] = field(default_factory=list)


@dataclass
class _Device:
    """What the format calls a process."""

    number: int
    # What turns a time on its clock into ns since the timeline began.
    offset: int | None = None
    queues: dict[tuple[int, bool, bool], _Queue] = field(default_factory=dict)
    # The name of each pool's counter, and its last values.
    counters: dict[int, tuple[str, int, int]] = field(default_factory=dict)


class ChromeTrace:
    """The caller locks. Only the constructor and `close` ever raise."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = OutputFile(path, "timeline.json", '{"traceEvents": [\n', "\n]}\n")
        self._began = perf_counter()
        self._devices: dict[DeviceKey, _Device] = {}
        self._events: list[str] = []
        self._separator = ""
        # Devices and rows share one series of numbers, as processes and threads do.
        self._numbers = 0
        self.unprofiled = 0

    def add_memory(
        self, device_key: DeviceKey, pool: int, time: float, live: int, reserved: int
    ) -> None:
        device = self._device(device_key)
        last = device.counters.get(pool)
        if last is not None and last[1:] == (live, reserved):
            return
        others = len(device.counters)
        name = last[0] if last else f"pool {others + 1} bytes" if others else "pool bytes"
        device.counters[pool] = name, live, reserved
        self._events.append(
            f'{{"ph":"C","name":"{name}","pid":{device.number},"ts":{self._ns(time) / 1000:.3f},'
            f'"args":{{"live":{live},"reserved":{reserved}}}}}'
        )

    def add_commands(self, entries: list[Entry]) -> None:
        # A driver stamps a command as queued during the call that enqueues it, so each gives a
        # lower bound of the offset. One that only ever grows cannot put commands out of order.
        for entry in entries:
            if entry.times and entry.times[0]:
                device, bound = self._device(entry.device_key), self._ns(entry.enqueued_at)
                bound -= entry.times[0]
                device.offset = bound if device.offset is None else max(device.offset, bound)
        for entry in sorted(entries, key=lambda entry: entry.times[1] if entry.times else math.inf):
            self._add_command(entry, self._device(entry.device_key))

    def _add_command(self, entry: Entry, device: _Device) -> None:
        category, name, nbytes = entry.label
        details = [] if nbytes is None else [f'"bytes":{nbytes}']
        if entry.times and device.offset is not None:
            _, start, end = entry.times
            row = self._row(entry, device, start + device.offset)
            start, end = row.fit(start, end, device.offset)
            when = f'"ph":"X","ts":{start / 1000:.3f},"dur":{(end - start) / 1000:.3f}'
        else:
            row = self._row(entry, device, None)
            when = f'"ph":"i","ts":{self._ns(entry.enqueued_at) / 1000:.3f}'
            details.append(f'"untimed":"{_why_untimed(entry)}"')
            self.unprofiled += not entry.is_profiled
        self._events.append(
            f'{{"name":{_quoted(name)},"cat":"{category}",{when},"pid":{device.number},'
            f'"tid":{row.number},"args":{{{",".join(details)}}}}}'
        )

    def _ns(self, time: float) -> int:
        return int((time - self._began) * 1e9)

    def _device(self, device_key: DeviceKey) -> _Device:
        if device_key not in self._devices:
            self._numbers += 1
            self._devices[device_key] = _Device(self._numbers)
            self._name("process_name", device_key[2], self._numbers, self._numbers)
        return self._devices[device_key]

    def _row(self, entry: Entry, device: _Device, start: int | None) -> _Row:
        key = entry.queue, entry.is_own, entry.in_order
        if key not in device.queues:
            owner = " (clmem's own)" if entry.is_own else ""
            device.queues[key] = _Queue(f"queue {len(device.queues) + 1}{owner}")
        queue = device.queues[key]
        for row in queue.rows:
            if entry.in_order or start is None or row.free_from <= start:
                return row
        self._numbers += 1
        name = f"{queue.name}, overlapping" if queue.rows else queue.name
        self._name("thread_name", name, device.number, self._numbers)
        queue.rows.append(_Row(self._numbers))
        return queue.rows[-1]

    def _name(self, what: str, name: str, device: int, row: int) -> None:
        event = {"ph": "M", "name": what, "pid": device, "tid": row, "args": {"name": name}}
        self._events.append(json.dumps(event))

    def flush(self) -> None:
        # Taken before the write, so that an interrupt during it can't repeat them.
        events, self._events = self._events, []
        if events:
            text, self._separator = self._separator + ",\n".join(events), ",\n"
            self._file.write(text)

    def close(self) -> None:
        self.flush()
        self._file.close()


def _why_untimed(entry: Entry) -> str:
    if entry.status < 0:
        return f"failed with status {entry.status}"
    if not entry.is_profiled:
        return "its queue has no profiling"
    return "had not ended" if entry.status else "the driver gave no times"
