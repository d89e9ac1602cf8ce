"""Check mode: poisons memory, surrounds it with guards, and looks at them after each launch.

Guards lie outside a block's capacity and off the books, so that a program meets the same limits
and statistics with checking on as with it off.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from . import driver
from .blocks import Block, Lease
from .completion import wait
from .errors import DeviceError, OutOfBoundsError, UninitializedError
from .fill import Step, fill_steps
from .guards import LEAST_GUARD, POISON, Inspection, Notes
from .ordering import is_in_use
from .report import call_site
from .signature import Parameter
from .sizes import round_up
from .timeline import Timeline
from .waiting import poll

if TYPE_CHECKING:
    from .core import Core
    from .handle import Handle

# How long a launch waits while the caller has a user event that it may set only afterwards.
_GATED_SECONDS = 1.0
# A program may end with work that never will.
_LAST_LOOK_SECONDS = 10.0


class Checker:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._guard = round_up(LEAST_GUARD, core.traits.alignment)
        self._largest = core.device.max_mem_alloc_size
        self._serials = itertools.count()
        # Guards that were asked for, but could not be waited for. The lock guards this.
        self._deferred: list[tuple[Block, Inspection]] = []

    def padded(self, capacity: int) -> int:
        """Return the size of the driver's buffer for a block."""
        size = capacity + 2 * self._guard
        return size if size <= self._largest else capacity

    def poison_host(self, memory: NDArray[np.uint8]) -> None:
        memory.fill(POISON[0])

    def prepare(self, handle: Handle) -> None:
        """Poison a new handle's memory and paint its guards."""
        if handle.nbytes:
            notes = Notes(call_site(), handle.dtype, next(self._serials))
            self._core.perform(handle.nbytes, self._prepare, handle, notes)

    def _prepare(self, handle: Handle, notes: Notes) -> bool:
        block = handle._block()
        block.notes = notes
        if block.kind is not None:
            steps: list[Step] = [(handle._copy_in, (POISON * block.nbytes, 0))]
        else:
            block.start = self._guard if block.memory.size > block.capacity else 0
            steps = fill_steps(POISON, 0, block.nbytes) + self._guards(block, block.nbytes)
        self._paint(block, handle._timeline, steps)
        return True

    def prepare_lent(self, lease: Lease) -> None:
        self.review()
        notes = Notes(call_site(), None, next(self._serials))
        self._core.perform(lease.block.nbytes, self._prepare_lent, lease, notes)

    def _prepare_lent(self, lease: Lease, notes: Notes) -> bool:
        core, block = self._core, lease.block
        core.check_open()
        block.notes, block.start = notes, 0
        steps = fill_steps(POISON, 0, block.nbytes) + self._guards(block, block.nbytes)
        self._paint(block, core.queues.main, steps)
        core.returns.hold_back(list(core.tracker.timelines.values()), [block])
        return True

    def resize(self, block: Block, timeline: Timeline, nbytes: int, preserve: bool) -> None:
        """Move the guard of a block that is about to hold `nbytes`. Needs the lock."""
        kept = min(block.nbytes, nbytes) if preserve and not self.is_unwritten(block) else 0
        steps = fill_steps(POISON, kept, nbytes - kept) + self._guards(block, nbytes)
        self._paint(block, timeline, steps)
        block.notes.is_fresh = not kept

    def drop_front_guard(self, block: Block, timeline: Timeline) -> None:
        """Move the contents to offset 0, which is where other code looks. Needs the lock."""
        if block.start:
            old, new = block.memory, self._core.allocator.create_memory(block.capacity)

            def move(queue: cl.CommandQueue, waits: Any) -> Any:
                return cl.enqueue_copy(
                    queue, new, old, byte_count=block.nbytes, src_offset=block.start, wait_for=waits
                )

            self._core.tracker.enqueue(timeline, (), (block,), move, keep=old)
            block.memory, block.start, block.notes.is_fresh = new, 0, False
            self._paint(block, timeline, self._guards(block, block.nbytes))

    def _guards(self, block: Block, nbytes: int) -> list[Step]:
        spans = ((0, block.start), (block.start + nbytes, block.memory.size))
        return [(_write, (block.notes.guard(a, b), a)) for a, b in spans if b > a]

    def _paint(self, block: Block, timeline: Timeline, steps: list[Step]) -> None:
        core = self._core
        block.notes.is_painted = False
        if is_in_use(block) or block in core.returns.unfenced:
            for call, arguments in steps:
                core.tracker.enqueue(timeline, (), (block,), call, (block, *arguments))
        else:
            # At once and out of sight, so that the block stays as idle as it would be unchecked.
            queue = core.own_queue()
            try:
                for call, arguments in steps:
                    call(queue, None, block, *arguments).wait()
            except BaseException:
                queue.finish()
                raise
        block.notes.fresh_writer, block.notes.is_painted = block.writer, True

    def is_unwritten(self, block: Block) -> bool:
        notes = block.notes
        return notes is not None and notes.is_fresh and block.writer is notes.fresh_writer

    def require_written(self, block: Block, subject: str) -> None:
        if self.is_unwritten(block):
            raise UninitializedError(
                f"{subject} is read, but nothing has written to it.\nIt was allocated at "
                f"{block.notes.site}. Write to it first, or allocate it with zeros() or upload()."
            )

    def inspect_launch(
        self, handles: Sequence[tuple[Parameter, Handle]], timeline: Timeline
    ) -> None:
        """Wait for the launch that was just enqueued, and raise if it damaged a guard."""
        core = self._core
        inspections = core.perform(0, self._read_launch, handles, timeline)
        commands = [command for _, found in inspections for command in found.commands]
        commands += core.locked(self._last_command, timeline)
        if core.locked(core.tracker.held_back):
            # The caller may open the gate only after this call returns.
            patience = 0 if self._deferred else _GATED_SECONDS
            core.locked(core.tracker.flush)
            if not poll(lambda: core.locked(self._have_ended, commands), patience):
                core.locked(self._deferred.extend, inspections)
                commands, inspections = [], []
        for command in commands:
            wait(core, command)
        self._judge(inspections)
        self.review()

    def _last_command(self, timeline: Timeline) -> list[Any]:
        return [timeline.commands[-1]] if timeline.commands else []

    def _have_ended(self, commands: Sequence[Any]) -> bool:
        return all(map(self._core.tracker.retire_through, commands))

    def _read_launch(
        self, handles: Sequence[tuple[Parameter, Handle]], timeline: Timeline
    ) -> list[tuple[Block, Inspection]]:
        inspections: dict[Block, Inspection] = {}
        # Of two arguments on one block, the one that the kernel may write takes the blame.
        for parameter, handle in sorted(handles, key=lambda pair: not pair[0].is_written):
            block = handle._lease.block
            has_guards = (
                handle.nbytes and block.kind is None and block.notes and block.notes.is_painted
            )
            if has_guards and block not in inspections and not block.failure:
                inspections[block] = self._read(block, timeline, parameter.label)
                inspections[block].position = handle._position()
        return list(inspections.items())

    def _read(self, block: Block, timeline: Timeline, subject: str) -> Inspection:
        end = block.start + block.nbytes
        before, after = (
            np.empty(size, np.uint8) for size in (block.start, block.memory.size - end)
        )
        commands = [
            self._core.tracker.enqueue(timeline, (block,), (), _read, (block, target, at))
            for target, at in ((before, 0), (after, end))
            if len(target)
        ]
        return Inspection(
            block.notes, subject, block.start, block.nbytes, 0, before, after, commands
        )

    def inspect_returned(self, block: Block) -> None:
        """Ask for the guard of a returned lent block, and poison it. Needs the lock."""
        core = self._core
        if self._inspect_lent(block):
            for call, arguments in fill_steps(POISON, 0, block.nbytes):
                core.tracker.enqueue(core.queues.main, (), (block,), call, (block, *arguments))

    def _inspect_lent(self, block: Block) -> bool:
        core = self._core
        if block.notes is None or not block.notes.is_painted or block.tainted:
            return False
        core.returns.fence()
        try:
            # A write waits for the fences, and so for the borrower's commands on every queue.
            core.tracker.enqueue(core.queues.main, (), (block,), driver.marker)
            self._deferred.append((block, self._read(block, core.queues.main, "A lent buffer")))
        except DeviceError:  # A command has failed, and `finish` will say so.
            return False
        return True

    def inspect_remaining(self) -> None:
        """At the end of a program, look at the lent buffers that have not returned as well."""
        core = self._core

        def read_live() -> None:
            core.returns.drain()
            lent = [block for block in core.cache.blocks if block.lent and block.is_owned]
            core.returns.unfenced.update(dict.fromkeys(lent))
            for block in lent:
                self._inspect_lent(block)

        core.locked(read_live)
        poll(lambda: core.locked(self._has_all_results), _LAST_LOOK_SECONDS)
        self.review()

    def _has_all_results(self) -> bool:
        self._core.tracker.flush()
        return all(self._have_ended(inspection.commands) for _, inspection in self._deferred)

    def review(self) -> None:
        """Raise for damage in the guards that have been read back since they were deferred."""
        if self._deferred:
            self._judge(self._core.locked(self._take_finished))

    def _take_finished(self) -> list[tuple[Block, Inspection]]:
        count = 0
        while count < len(self._deferred) and self._have_ended(self._deferred[count][1].commands):
            count += 1
        finished = self._deferred[:count]
        del self._deferred[:count]
        return finished

    def _judge(self, inspections: list[tuple[Block, Inspection]]) -> None:
        messages = []
        for block, inspection in inspections:
            if any(command.failure for command in inspection.commands):
                continue
            if message := inspection.damage():
                messages.append(message)
                self._core.perform(0, self._mend, block, inspection)
        if messages:
            raise OutOfBoundsError("\n".join(dict.fromkeys(messages)))

    def _mend(self, block: Block, inspection: Inspection) -> bool:
        """Repaint damaged guards, so that the next launch is not blamed for them."""
        if block.notes is inspection.notes and block.lease is not None and not block.failure:
            block.notes.is_fresh = self.is_unwritten(block)
            self._paint(block, self._core.queues.main, self._guards(block, block.nbytes))
        return True


def _write(queue: cl.CommandQueue, waits: Any, block: Block, source: Any, at: int) -> Any:
    return driver.write_buffer(queue, block.memory, source, at, waits, False)


def _read(queue: cl.CommandQueue, waits: Any, block: Block, target: Any, at: int) -> Any:
    return driver.read_buffer(queue, block.memory, target, at, waits, False)
