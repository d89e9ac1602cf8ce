"""A queue's unfinished commands."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from .blocks import Block, Shelf
from .driver import caught_on, own, status_of

# Finished commands are retired in batches of this many: asking about one that is still running
# costs as much as half a launch.
BATCH = 256


class Command:
    """One enqueued command. It is *retired* once it is known to have ended."""

    # Most commands keep these defaults, and a launch does not spend the time to set them.
    # Objects that must live until the command ends.
    keep: object = None
    # The commands, and the caller's events, in its wait list. Intel reports success behind a
    # failed event, so these are asked as well.
    after: Sequence[Command] = ()
    gates: Sequence[cl.Event] = ()
    failure: str | None = None

    def __init__(
        self, timeline: Timeline, event: Any, reads: Sequence[Block], writes: Sequence[Block]
    ) -> None:
        self.timeline = timeline
        # None once retired, because a retained event holds driver memory.
        self.event = event
        self.reads = reads
        self.writes = writes

    def failed_status(self) -> int:
        """Return the negative status of the command or of an event before it, else 0."""
        events = (self.event, *self.gates, *(command.event for command in self.after))
        return min([0, *(status_of(event) for event in events if event is not None)])


class Timeline:
    """What a pool knows about one queue. The pool's lock guards every field."""

    def __init__(self, queue: cl.CommandQueue, refresh: Callable[[], None]) -> None:
        # A wrapper of our own: the user's stops working when its `with` block ends.
        self.queue = own(cl.CommandQueue.from_int_ptr(queue.int_ptr))
        out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.in_order = not self.queue.properties & out_of_order
        # Where a host transfer leaves its event until it is on record.
        self.caught = caught_on(self.queue)
        # Has the pool retire what has ended. Call it with no lock held.
        self.refresh = refresh

        # Oldest first on an in-order queue; in no particular order otherwise.
        self.commands: deque[Command] = deque()
        self.retire_above = BATCH
        # Released blocks that were meant for this queue: those busy on it alone, which it can
        # take at no cost, and those that it would have to wait for.
        self.ready = Shelf()
        self.away = Shelf()
        # The command that carries this queue's one callback.
        self.armed: Command | None = None
        # Once the user has dropped the queue, a marker behind all that they put on it.
        self.last_marker: Command | None = None

    def unfinished(self) -> list[Command]:
        """Return commands whose retirement implies that of all the queue's commands."""
        if self.in_order and self.commands:
            return [self.commands[-1]]
        return list(self.commands)
