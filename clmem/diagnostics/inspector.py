"""The half of check mode that reads guards back, and raises for damage to them."""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pyopencl as cl

from ..engine import (
    Command,
    Engine,
    Handle,
    Lease,
    PoolState,
    is_plain,
    lent_blocks,
    mark_write,
    poll,
    read_guard,
    whole_block,
)
from ..errors import DeviceError, OutOfBoundsError, ReleasedError
from ..memory.fill import fill
from .guards import POISON, Inspection
from .painter import bytes_between, paint

# How long a launch waits behind a gate, which the caller may open only once it has returned.
_GATED_SECONDS = 1.0
# A command whose gate has just opened starts within this time.
_OPENING_SECONDS = 0.1
# A program may end with work that never will.
_LAST_LOOK_SECONDS = 10.0


class Inspector:
    """It takes the engine in each call, since holding it would keep the pool open."""

    def __init__(self, padding: int) -> None:
        self._padding = padding
        # Guards that were asked for, but could not be waited for. No lock keeps a finalizer or a
        # signal handler out, so each use of this is one call, which the GIL makes one step.
        self._deferred: deque[Inspection] = deque()
        self._listeners: list[Callable[[str, bool], None]] = []

    def add_listener(self, listener: Callable[[str, bool], None]) -> None:
        self._listeners.append(listener)

    def inspect_launch(
        self,
        engine: Engine,
        launch: Command,
        handles: Iterable[tuple[str, Handle]],
        queue: cl.CommandQueue,
    ) -> None:
        """Wait for a launch, and raise if it damaged a guard. A block's first label is blamed."""
        state, found = engine.state, {}
        for label, handle in handles:
            if handle._root not in found:
                found[handle._root] = self._read(handle, queue, label)
        inspections = [each for each in found.values() if each is not None]
        commands = [launch, *(command for each in inspections for command in each.commands)]
        have_ended = partial(state.have_ended, commands)

        def is_over() -> bool:
            return have_ended() or (state.is_gated() and state.has_stalled(_GATED_SECONDS, launch))

        # The gate may also be on a command that clmem did not enqueue. Then nothing runs.
        while not poll(is_over, _OPENING_SECONDS):
            if state.has_stalled(_GATED_SECONDS) and state.stands_still():
                break
        if not have_ended():
            self._deferred.extend(inspections)
            commands, inspections = [], []
        for command in commands:
            state.wait_for(command)
        self._judge(engine, self._take_finished(engine) + inspections)

    def inspect_lent(self, loan: Handle, queue: cl.CommandQueue | None, subject: str) -> bool:
        """Ask for the guard of a block that other code has used, behind that code's commands."""
        found = self._read(loan, queue, subject, behind_readers=True)
        if found is not None:
            self._deferred.append(found)
        return found is not None

    def inspect_returned(self, engine: Engine) -> None:
        """Ask for the guards of the lent blocks that have returned, poison them and free them."""
        for loan in lent_blocks(engine, "returned"):
            try:
                is_guarded = self.inspect_lent(loan, None, "A lent buffer")
                # Other code may have retained a plain buffer, and may still want its contents.
                if is_guarded and not is_plain(loan):
                    fill(
                        engine,
                        bytes_between(whole_block(loan)[0], 0, loan.nbytes),
                        POISON,
                        None,
                        None,
                    )
            except (DeviceError, ReleasedError):  # `finish` will tell of a failure.
                pass
            finally:
                loan._notes = None

    def inspect_unreturned(self, engine: Engine, which: str) -> list[Lease]:
        """Return leases of their blocks. A damaged guard is painted anew only while they live."""
        self.inspect_returned(engine)
        loans = lent_blocks(engine, which)
        for loan in loans:
            self.inspect_lent(loan, None, "A lent buffer")
        return loans

    def review_all(self, engine: Engine, which: str) -> None:
        state, loans = engine.state, []
        # Behind a queue that is stuck, there is no use in asking and waiting again.
        if not self._is_stuck(state):
            loans = self.inspect_unreturned(engine, which)
            commands = self._deferred_commands()
            poll(lambda: state.have_ended(commands) or self._is_stuck(state), _LAST_LOOK_SECONDS)
        self.review(engine)
        del loans

    def await_deferred(self, state: PoolState) -> None:
        """A guard is read behind every queue, of which other code may hold one back."""
        commands = self._deferred_commands()

        def is_over(command: Command) -> bool:
            return state.have_ended([command]) or state.has_stalled(_GATED_SECONDS, command)

        poll(lambda: all(map(is_over, commands)), _LAST_LOOK_SECONDS)

    def _deferred_commands(self) -> list[Command]:
        return [each for found in self._deferred.copy() for each in found.commands]

    def _is_stuck(self, state: PoolState) -> bool:
        commands = self._deferred_commands()
        return any(state.has_stalled(_LAST_LOOK_SECONDS, command) for command in commands)

    def review(self, engine: Engine) -> None:
        """Raise for damage in the guards that have been read back since they were deferred."""
        if self._deferred:
            self._judge(engine, self._take_finished(engine))

    def _take_finished(self, engine: Engine) -> list[Inspection]:
        finished: list[Inspection] = []
        while True:
            try:
                oldest = self._deferred[0]
            except IndexError:
                return finished
            if not engine.state.have_ended(oldest.commands):
                return finished
            with contextlib.suppress(ValueError):  # Another caller has taken it.
                self._deferred.remove(oldest)
                finished.append(oldest)

    def _read(
        self,
        handle: Handle,
        queue: cl.CommandQueue | None,
        subject: str,
        *,
        behind_readers: bool = False,
    ) -> Inspection | None:
        notes = handle._notes
        if notes is None or notes.is_image or not notes.is_painted:
            return None
        reports = notes.reports
        try:
            whole, start, end = whole_block(handle)
            before, after = np.empty(start, np.uint8), np.empty(whole.nbytes - end, np.uint8)
            if behind_readers:
                mark_write(whole, queue)
            commands = [
                read_guard(bytes_between(whole, at, at + len(guard)), guard, queue)
                for guard, at in ((before, 0), (after, end))
                if len(guard)
            ]
        except (DeviceError, ReleasedError):  # Others will tell of a failure, or of a release.
            return None
        if not notes.is_painted:  # Another thread has begun to move the guards.
            return None
        return Inspection(
            owner=weakref.ref(handle._root),
            notes=notes,
            reports=reports,
            subject=subject,
            position=handle._offset,
            nbytes=end - start,
            before=before,
            after=after,
            commands=commands,
            padding=self._padding,
        )

    def _judge(self, engine: Engine, inspections: list[Inspection]) -> None:
        messages = []
        for found in inspections:
            if any(command.failure for command in found.commands) or found.is_stale():
                continue
            if message := found.damage():
                messages.append(message)
                found.notes.note_damage()
                for listener in self._listeners:
                    listener(message, found.notes.dtype is None)
                # So that the next launch is not blamed for it.
                found.notes.begin_painting()
                for reference in filter(None, (found.owner, found.notes.lender)):
                    owner = reference()
                    if owner is not None and owner._notes is found.notes:
                        with contextlib.suppress(DeviceError, ReleasedError):
                            paint(engine, owner, found.notes, None)
                        break
        if messages:
            raise OutOfBoundsError("\n".join(messages))
