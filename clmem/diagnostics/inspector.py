"""The half of check mode that reads guards back, and raises for damage to them."""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pyopencl as cl

from ..engine import books, inspection
from ..engine.core import Engine
from ..engine.handles import Handle, offset_of, root_of
from ..engine.loans import plain_flags
from ..engine.queues import Command
from ..errors import DeviceError, OutOfBoundsError, ReleasedError
from ..memory.fill import fill
from ..memory.polling import poll
from .guards import POISON, Inspection
from .painter import bytes_between, paint

# How long a launch waits behind a gate, which the caller may open only once it has returned.
_GATED_SECONDS = 1.0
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
        # The last launch that was left behind a gate.
        self._held_back: list[Command] = []
        # The commands that `review_all` last gave up waiting for.
        self._overdue: list[Command] = []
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
            if root_of(handle) not in found:
                found[root_of(handle)] = self._read(handle, queue, label)
        inspections = [each for each in found.values() if each is not None]
        commands = [launch, *(command for each in inspections for command in each.commands)]
        have_ended = partial(books.have_ended, state, commands)
        patience = _GATED_SECONDS
        if not books.have_ended(state, self._held_back):
            # An earlier launch was gated, so this one likely is too, unless the gate has opened.
            patience = 0 if books.is_held_back(state) else _OPENING_SECONDS
        while not poll(have_ended, patience):
            # The gate may also be on a command that clmem did not enqueue. Then nothing runs.
            if (books.is_held_back(state) or books.stands_still(state)) and not have_ended():
                self._held_back = commands[-1:]
                self._deferred.extend(inspections)
                commands, inspections = [], []
                break
            patience = _GATED_SECONDS
        for command in commands:
            books.wait_for(state, command)
        self._judge(engine, self._take_finished(engine) + inspections)

    def inspect_lent(self, loan: Handle, queue: cl.CommandQueue | None, subject: str) -> bool:
        """Ask for the guard of a block that other code has used, behind that code's commands."""
        found = self._read(loan, queue, subject, behind_readers=True)
        if found is not None:
            self._deferred.append(found)
        return found is not None

    def inspect_returned(self, engine: Engine) -> None:
        """Ask for the guards of the lent blocks that have returned, poison them and free them."""
        for loan in inspection.lent_blocks(engine, False):
            try:
                is_guarded = self.inspect_lent(loan, None, "A lent buffer")
                # Other code may have retained a plain buffer, and may still want its contents.
                if is_guarded and not plain_flags(loan):
                    fill(engine, loan, POISON, None, None)
            except (DeviceError, ReleasedError):  # `finish` will tell of a failure.
                pass
            finally:
                inspection.set_notes(loan, None)

    def inspect_unreturned(self, engine: Engine) -> list[Handle]:
        """Return loans of their blocks. A damaged guard is painted anew only while they live."""
        self.inspect_returned(engine)
        loans = inspection.lent_blocks(engine, True)
        for loan in loans:
            self.inspect_lent(loan, None, "A lent buffer")
        return loans

    def review_all(self, engine: Engine) -> None:
        have_ended = partial(books.have_ended, engine.state)
        loans = []
        # Behind a queue that is stuck, there is no use in asking and waiting again.
        if have_ended(self._overdue):
            loans = self.inspect_unreturned(engine)
            self._overdue = [each for found in self._deferred.copy() for each in found.commands]
            poll(partial(have_ended, self._overdue), _LAST_LOOK_SECONDS)
        self.review(engine)
        del loans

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
            if not books.have_ended(engine.state, oldest.commands):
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
        notes = inspection.notes_of(handle)
        if notes is None or notes.is_image or not notes.is_painted:
            return None
        reports = notes.reports
        try:
            whole, start, end = inspection.whole_block(handle)
            before, after = np.empty(start, np.uint8), np.empty(whole.nbytes - end, np.uint8)
            if behind_readers:
                inspection.mark_write(whole, queue)
            commands = [
                inspection.read_guard(bytes_between(whole, at, at + len(guard)), guard, queue)
                for guard, at in ((before, 0), (after, end))
                if len(guard)
            ]
        except (DeviceError, ReleasedError):  # Others will tell of a failure, or of a release.
            return None
        if not notes.is_painted:  # Another thread has begun to move the guards.
            return None
        return Inspection(
            owner=weakref.ref(root_of(handle)),
            notes=notes,
            reports=reports,
            subject=subject,
            position=offset_of(handle),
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
                    if owner is not None and inspection.notes_of(owner) is found.notes:
                        with contextlib.suppress(DeviceError, ReleasedError):
                            paint(engine, owner, found.notes, None)
                        break
        if messages:
            raise OutOfBoundsError("\n".join(messages))
