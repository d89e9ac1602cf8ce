"""The half of check mode that poisons memory and paints guards around it.

Guards lie outside a block's capacity and off the books, so that a program meets the same limits
and statistics with checking on as with it off.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from . import driver
from .blocks import Block, Lease
from .errors import UninitializedError
from .fill import Step, fill_steps
from .guards import LEAST_GUARD, POISON, Notes
from .ordering import is_in_use
from .report import call_site
from .sizes import round_up
from .timeline import Timeline

if TYPE_CHECKING:
    from .core import Core
    from .handle import Handle


class Painter:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._guard = round_up(LEAST_GUARD, core.traits.alignment)
        self._largest = core.device.max_mem_alloc_size
        self._serials = itertools.count()

    def padded(self, capacity: int) -> int:
        """Return the size of the driver's buffer for a block."""
        size = capacity + 2 * self._guard
        return size if size <= self._largest else capacity

    def poison_host(self, memory: NDArray[np.uint8]) -> None:
        memory.fill(POISON[0])

    def prepare(self, handle: Handle, successor_of: Block | None = None) -> None:
        """Poison a new handle's memory and paint its guards."""
        if handle.nbytes:
            earlier = successor_of and successor_of.notes
            notes = Notes(
                earlier.site if earlier else call_site(), handle.dtype, next(self._serials)
            )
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

            self._core.tracker.enqueue(timeline, (), (block,), move, keep=(old, new))
            block.notes.is_painted = False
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
            finally:
                driver.caught_on(queue).clear()
        block.notes.fresh_writer, block.notes.is_painted = block.writer, True

    def is_unwritten(self, block: Block) -> bool:
        notes = block.notes
        return notes is not None and notes.is_fresh and block.writer is notes.fresh_writer

    def require_written(self, block: Block, subject: str) -> None:
        if self.is_unwritten(block):
            raise UninitializedError(
                f"{subject} is an input, but nothing has written to it.\nIt was allocated at "
                f"{block.notes.site}. Write to it first, or allocate it with zeros() or upload()."
            )


def _write(queue: cl.CommandQueue, waits: Any, block: Block, source: Any, at: int) -> Any:
    return driver.write_buffer(queue, block.memory, source, at, waits, False)
