"""Enqueues commands behind those that they depend on, and retires them when they end."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from . import driver, ordering
from .blocks import Block
from .cache import Cache
from .driver import STATUS, describe_status, status_of, synchronize
from .errors import DeviceError, Error
from .timeline import BATCH, Command, Timeline

# One look at an out-of-order queue passes over at most this many unfinished commands.
_LOOKAHEAD = 16


def failure_error(failure: str) -> DeviceError:
    return DeviceError(
        f"A command failed with {failure}, so what it and the commands after it wrote is lost. "
        "Release those buffers and allocate new ones."
    )


class Tracker:
    """Every method needs the pool's lock."""

    def __init__(
        self,
        cache: Cache,
        trash: list[object],
        reshelve: Callable[[Block], None],
        watch: Callable[[], None],
    ) -> None:
        self._cache = cache
        self._trash = trash
        self._reshelve = reshelve
        self._watch = watch
        self.timelines: dict[int, Timeline] = {}
        # Unretired commands that wait for a caller's events, which may fail at any time.
        self.gated: set[Command] = set()
        self.unreported_failure: str | None = None
        self._has_failed = False
        # Grows whenever commands are retired: a sign that the queues are moving.
        self.retired = 0

    @property
    def is_busy(self) -> bool:
        return any(timeline.commands for timeline in self.timelines.values())

    def enqueue(
        self,
        timeline: Timeline,
        reads: Sequence[Block],
        writes: Sequence[Block],
        call: Callable[..., cl.Event],
        arguments: tuple[Any, ...] = (),
        gates: Sequence[cl.Event] = (),
        keep: object = None,
    ) -> Command:
        """Run ``call(queue, wait_list, *arguments)``, which enqueues one command, and track it."""
        after: Sequence[Command] = ()
        for block in (*reads, *writes):
            if block.home is not timeline:
                after = self._prepare(timeline, reads, writes)
                break
        waits = [*gates, *[command.event for command in after]] if gates or after else None
        try:
            command = Command(timeline, call(timeline.queue, waits, *arguments), reads, writes)
            command.keep = keep
            command.after, command.gates = after, gates
            timeline.commands.append(command)
            if gates:
                self.gated.add(command)
            ordering.record(command)
        except (cl.Error, Error):
            raise
        except BaseException:
            self.cover(timeline, reads, writes, keep)
            raise
        finally:
            timeline.caught.clear()
        self._watch()
        if len(timeline.commands) > timeline.retire_above:
            self.retire(timeline)
        return command

    def cover(
        self,
        timeline: Timeline,
        reads: Sequence[Block],
        writes: Sequence[Block],
        keep: object = None,
    ) -> None:
        """Stand in for a command that Ctrl-C may have left on the queue but not on record."""
        self.fence(timeline, (*reads, *writes)).keep = (keep, *timeline.caught)
        # Readers do not wait for a fence, so a second marker makes it a write.
        if writes := [block for block in writes if not block.failure]:
            with contextlib.suppress(cl.Error, Error):
                self.enqueue(timeline, (), writes, driver.marker)

    def fence(self, timeline: Timeline, blocks: Sequence[Block]) -> Command:
        """Count all that is on the queue so far as a use of `blocks`."""
        marker = timeline.last_marker
        if marker is None:
            marker = Command(timeline, cl.enqueue_marker(timeline.queue), (), ())
            timeline.commands.append(marker)
        if marker.event is not None:
            marker.reads = [*marker.reads, *blocks]
            ordering.record_fence(marker)
        self._watch()
        return marker

    def hold_back(self, timeline: Timeline, blocks: Sequence[Block]) -> None:
        """Make all later commands on the queue, seen or not, wait for the blocks' uses."""
        if after := self._unfinished(timeline, ordering.dependencies(timeline, (), blocks)):
            event = cl.enqueue_barrier(timeline.queue, wait_for=[use.event for use in after])
            timeline.commands.append(Command(timeline, event, (), ()))

    def _prepare(
        self, timeline: Timeline, reads: Sequence[Block], writes: Sequence[Block]
    ) -> list[Command]:
        after = self._unfinished(timeline, ordering.dependencies(timeline, reads, writes))
        for block in (*reads, *writes):
            is_inherited = block.writer is block.inherited and block.memory is not None
            if block.failure and is_inherited and not ordering.is_in_use(block):
                block.failure = None
            if block.failure:
                raise failure_error(block.failure)
        return after

    def _unfinished(self, timeline: Timeline, commands: list[Command]) -> list[Command]:
        """Return those of `commands` that a wait list on `timeline` must name."""
        for command in commands:
            # PoCL hangs on a wait list that holds a failed event.
            if not self.retire_through(command) and (status := command.failed_status()):
                raise failure_error(describe_status(status))
        after = [command for command in commands if command.event is not None]
        # A wait on an event that its own queue has not been told to start may never end.
        for other in {command.timeline for command in after} - {timeline}:
            other.queue.flush()
        return after

    def is_failing(self, block: Block) -> bool:
        """Return whether a use is behind a failed event. NVIDIA passes failures on only later."""
        uses = ordering.unfinished_uses(block)
        oldest = [use.timeline.commands[0] for use in uses if use.timeline.in_order]
        return any(command.gates and command.failed_status() for command in (*uses, *oldest))

    def held_back(self) -> set[Timeline]:
        """Return the queues with a command that waits for a caller's unfinished event."""
        return {
            command.timeline
            for command in self.gated
            if any(status_of(gate) > 0 for gate in command.gates)
        }

    def is_running(self, held_status: int) -> bool:
        """Return whether any queue's next command has got past the status of one held back."""
        lines = self.timelines.values()
        commands = [c for line in lines for c in itertools.islice(line.commands, _LOOKAHEAD)]
        return any(c.event is not None and 0 < status_of(c.event) < held_status for c in commands)

    def flush(self) -> None:
        for timeline in self.timelines.values():
            if timeline.commands:
                timeline.queue.flush()

    def retire_all(self) -> None:
        for timeline in self.timelines.values():
            if timeline.commands:
                self.retire(timeline)

    def retire(self, timeline: Timeline) -> None:
        """Retire the commands on one queue that have ended."""
        commands = timeline.commands
        if timeline.in_order:
            self._retire_in_order(timeline)
            timeline.retire_above = len(commands) + BATCH
            return
        # A sweep from end to end is paid for by the commands that doubled the backlog.
        is_sweep = len(commands) > timeline.retire_above
        misses = 0
        for _ in range(len(commands)):
            if self.retire_through(commands[0]):
                commands.popleft()
            else:
                commands.rotate(-1)
                misses += 1
                if misses == _LOOKAHEAD and not is_sweep:
                    return
        timeline.retire_above = 2 * len(commands) + BATCH

    def _retire_in_order(self, timeline: Timeline) -> None:
        commands = timeline.commands
        newest = None
        has_pending = self._cache.pending
        while commands:
            command = commands[0]
            event = command.event
            if event is not None:
                try:
                    status = event.get_info(STATUS)
                except cl.Error:
                    status = status_of(event)
                if status > 0:
                    break
                if status or command.after or command.gates or self._has_failed:
                    if not self.retire_through(command):
                        break
                    continue
                newest = event
                if has_pending or command.keep is not None:
                    self._let_go(command)
                else:
                    command.event = None
                    command.reads = command.writes = ()
            commands.popleft()
        if newest is not None:
            self.retired += 1
            timeline.retire_above = len(commands) + BATCH
            # A polled status is no synchronization point, but a wait is, and returns at once.
            # A host transfer's event waits as it is dropped, without giving up the GIL.
            if type(newest) is not cl.NannyEvent and (status := synchronize(newest)):
                self.unreported_failure = describe_status(status)

    def retire_up_to(self, command: Command) -> bool:
        """Like `retire_through`, but quicker for a command that is far down its queue."""
        if command.timeline.in_order:
            self._retire_in_order(command.timeline)
        return command.event is None or self.retire_through(command)

    def retire_through(self, command: Command) -> bool:
        """Retire `command` if it has ended, after what it waited for. Return whether it is."""
        stack = [command]
        while stack:
            top = stack[-1]
            if top.event is None:
                stack.pop()
                continue
            status = status_of(top.event)
            if status > 0:
                # Even below a failed command: that is final, but earlier ones may still run.
                return False
            earlier = [other for other in top.after if other.event is not None]
            if top.timeline.in_order:
                commands = top.timeline.commands
                while commands[0].event is None:
                    commands.popleft()
                if commands[0] is not top:
                    earlier.append(commands[0])
            if earlier:
                stack += earlier
            else:
                self._end(top, status)
        return True

    def _end(self, command: Command, status: int) -> None:
        if command.gates:
            status = command.failed_status()
        status = status or synchronize(command.event)
        failure = describe_status(status) if status else None
        if self._has_failed and not failure:
            blocks = (*command.reads, *command.writes)
            causes = [other.failure for other in command.after] + [b.failure for b in blocks]
            failure = next(filter(None, causes), None)
        if failure:
            self._has_failed = True
            command.failure = self.unreported_failure = failure
            for block in (*command.reads, *command.writes):
                block.tainted, block.quick_bytes = True, 0
            for block in command.writes:
                block.failure, block.home = failure, None
        self.retired += 1
        self.gated.discard(command)
        command.after = command.gates = ()
        self._let_go(command)

    def _let_go(self, command: Command) -> None:
        if command.keep is not None:
            self._trash.append((command.event, command.keep))
        blocks = (*command.reads, *command.writes)
        command.event = command.keep = None
        command.reads = command.writes = ()
        for block in blocks:
            if block.shelf is not None:
                self._reshelve(block)
