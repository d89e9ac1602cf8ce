"""The half of check mode that reads guards back, and raises for damage to them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from . import driver
from .blocks import Block
from .completion import wait
from .errors import DeviceError, OutOfBoundsError
from .fill import fill_steps
from .guards import POISON, Inspection
from .painter import Painter
from .signature import Parameter
from .timeline import Command, Timeline
from .waiting import poll

if TYPE_CHECKING:
    from .core import Core
    from .handle import Handle

# How long a launch waits behind a gate, which the caller may open only once it has returned.
_GATED_SECONDS = 1.0
_OPENING_SECONDS = 0.1
# A program may end with work that never will.
_LAST_LOOK_SECONDS = 10.0


class Checker(Painter):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        # Guards that were asked for, but could not be waited for. The lock guards this.
        self._deferred: list[Inspection] = []
        # The last launch that was left behind a gate.
        self._held_back: Command | None = None

    def inspect_launch(
        self, handles: Sequence[tuple[Parameter, Handle]], timeline: Timeline
    ) -> None:
        """Wait for the launch that was just enqueued, and raise if it damaged a guard."""
        core = self._core
        inspections = core.perform(0, self._read_launch, handles, timeline)
        commands = [command for inspection in inspections for command in inspection.commands]
        commands += core.locked(lambda: [timeline.commands[-1]] if timeline.commands else [])
        core.locked(core.tracker.flush)
        patience = core.locked(self._patience)
        while not poll(partial(core.locked, self._have_ended, commands), patience):
            if core.locked(self._is_gated, commands):
                self._held_back = commands[-1]
                core.locked(self._deferred.extend, inspections)
                commands, inspections = [], []
            patience = _GATED_SECONDS
        for command in commands:
            wait(core, command)
        self._judge(core.locked(self._take_finished) + inspections)

    def inspect_lent(self, block: Block, timeline: Timeline, subject: str) -> bool:
        """Ask for the guard of a block that other code has used. Needs the lock."""
        core = self._core
        if block.notes is None or not block.notes.is_painted or block.tainted:
            return False
        try:
            # A write waits for the fences, and so for the other code's commands on every queue.
            core.tracker.enqueue(timeline, (), (block,), driver.marker)
            self._deferred.append(self._read(block, timeline, subject))
        except DeviceError:  # A command has failed, and `finish` will say so.
            return False
        return True

    def inspect_returned(self, block: Block) -> None:
        """Ask for the guard of a returned lent block, and poison it. Needs the lock."""
        core = self._core
        core.returns.fence()
        if self.inspect_lent(block, core.queues.main, "A lent buffer"):
            for call, arguments in fill_steps(POISON, 0, block.nbytes):
                core.tracker.enqueue(core.queues.main, (), (block,), call, (block, *arguments))

    def inspect_unreturned(self) -> None:
        """Ask for the guards of the lent blocks that are still out. Needs the lock."""
        core = self._core
        core.returns.drain()
        lent = [block for block in core.cache.blocks if block.lent and block.is_owned]
        core.returns.unfenced.update(dict.fromkeys(lent))
        core.returns.fence()
        for block in lent:
            self.inspect_lent(block, core.queues.main, "A lent buffer")

    def last_review(self) -> None:
        """At the end of a program, look at every guard that has not been looked at."""
        core = self._core
        core.locked(self.inspect_unreturned)
        core.locked(core.tracker.flush)
        commands = [command for found in self._deferred[:] for command in found.commands]
        poll(lambda: core.locked(self._have_ended, commands), _LAST_LOOK_SECONDS)
        self.review()

    def review(self) -> None:
        """Raise for damage in the guards that have been read back since they were deferred."""
        if self._deferred:
            self._judge(self._core.locked(self._take_finished))

    def _patience(self) -> float:
        """Return how long to wait before asking whether a launch is gated."""
        if self._held_back is None or self._held_back.event is None:
            return _GATED_SECONDS
        # An earlier launch was, so this one likely is too, unless the gate has just opened.
        return 0 if self._core.tracker.held_back() else _OPENING_SECONDS

    def _is_gated(self, commands: Sequence[Command]) -> bool:
        tracker = self._core.tracker
        tracker.retire_all()
        # The gate may also be on a command that clmem did not enqueue. Then nothing runs.
        stands_still = not tracker.is_running(self._core.traits.held_status)
        return bool(tracker.held_back() or stands_still) and not self._have_ended(commands)

    def _have_ended(self, commands: Sequence[Command]) -> bool:
        return all(map(self._core.tracker.retire_through, commands))

    def _take_finished(self) -> list[Inspection]:
        count = 0
        while count < len(self._deferred) and self._have_ended(self._deferred[count].commands):
            count += 1
        finished = self._deferred[:count]
        del self._deferred[:count]
        return finished

    def _read_launch(
        self, handles: Sequence[tuple[Parameter, Handle]], timeline: Timeline
    ) -> list[Inspection]:
        inspections: dict[Block, Inspection] = {}
        # Of two arguments on one block, the one that the kernel may write takes the blame.
        for parameter, handle in sorted(handles, key=lambda pair: not pair[0].is_written):
            block = handle._lease.block
            has_guards = block.kind is None and block.notes and block.notes.is_painted
            if handle.nbytes and has_guards and block not in inspections and not block.failure:
                inspections[block] = self._read(block, timeline, parameter.label)
                inspections[block].position = handle._position()
        return list(inspections.values())

    def _read(self, block: Block, timeline: Timeline, subject: str) -> Inspection:
        end = block.start + block.nbytes
        before, after = np.empty(block.start, "u1"), np.empty(block.memory.size - end, "u1")
        commands = [
            self._core.tracker.enqueue(timeline, (block,), (), _read, (block, target, at))
            for target, at in ((before, 0), (after, end))
            if len(target)
        ]
        return Inspection(block, subject, before, after, commands, 2 * self._guard)

    def _judge(self, inspections: list[Inspection]) -> None:
        messages = []
        for inspection in inspections:
            # Guards that were read before the last repair still show the damage that led to it.
            is_stale = inspection.repairs != inspection.notes.repairs
            if is_stale or any(command.failure for command in inspection.commands):
                continue
            if message := inspection.damage():
                messages.append(message)
                self._core.perform(0, self._repair, inspection)
        if messages:
            raise OutOfBoundsError("\n".join(messages))

    def _repair(self, inspection: Inspection) -> bool:
        """Repaint damaged guards, so that the next launch is not blamed for them."""
        block = inspection.block
        inspection.notes.repairs += 1
        if block.notes is inspection.notes and block.lease is not None and not block.failure:
            block.notes.is_fresh = self.is_unwritten(block)
            self._paint(block, self._core.queues.main, self._guards(block, block.nbytes))
        return True


def _read(queue: cl.CommandQueue, waits: Any, block: Block, target: Any, at: int) -> Any:
    return driver.read_buffer(queue, block.memory, target, at, waits, False)
