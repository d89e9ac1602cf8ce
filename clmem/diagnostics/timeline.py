"""Records when the commands of some pools ran, and how much memory the pools held meanwhile."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from time import perf_counter

import pyopencl as cl

from ..devices.traits import Traits, traits_of
from ..engine import books, worker
from ..engine.command_log import CommandLog, place_of
from ..engine.core import Engine
from ..errors import ArgumentError
from ..memory.polling import poll
from ..memory.settings import HOW_TO_PROFILE, is_profiling
from .chrome_trace import ChromeTrace, Label, Place
from .recording import Recording

# At the end, commands are given up once nothing has been running for this long.
_STILL_SECONDS = 1.0


class Timeline(Recording):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._trace = ChromeTrace(path)
        self._commands = CommandLog()
        self._traits: dict[Place, Traits] = {}
        self._opener = threading.get_ident()
        super().__init__()

    def attach(self, engine: Engine) -> None:
        self._traits[engine.state.place] = engine.traits
        super().attach(engine)
        engine.state.attach_command_log(self._commands)

    def add_foreign(
        self, event: cl.Event, queue: cl.CommandQueue, label: Label, enqueued_at: float
    ) -> None:
        """Add a command that other code has enqueued through pyopencl."""
        place = place_of(queue)
        if place not in self._traits:
            self._traits[place] = traits_of(queue.device)
            worker.start()  # The program may have no pool.
        self._commands.add_foreign(event, queue, place, label, enqueued_at)

    def _is_waiting(self) -> bool:
        return bool(self._commands.unfinished())

    def _write(self) -> None:
        for time, pool, _, _, reserved, live in self._log.take_rows():
            self._trace.add_memory(self._states[pool].place, pool, time, live, reserved)
        # Oclgrind takes calls from one thread only.
        is_simulated = any(traits.is_simulator for traits in list(self._traits.values()))
        if not is_simulated or threading.get_ident() == self._opener:
            self._trace.add_commands(self._commands.take_ended())
        self._trace.flush()

    def _stop(self, waits: bool) -> None:
        for state in list(self._states.values()):
            state.detach_command_log(self._commands)
        super()._stop(waits)
        if waits:
            self._await_commands()

    def _await_commands(self) -> None:
        """Wait for them to end, unless they stand behind an event that may never be set."""
        for entry in {entry.queue: entry for entry in self._commands.unfinished()}.values():
            entry.flush()
        left, moved_at = -1, perf_counter()

        def is_over() -> bool:
            nonlocal left, moved_at
            self.write_news()
            unfinished = self._commands.unfinished()
            if len(unfinished) != left or self._is_running():
                left, moved_at = len(unfinished), perf_counter()
            return not unfinished or perf_counter() - moved_at > _STILL_SECONDS

        poll(is_over, float("inf"))

    def _is_running(self) -> bool:
        return any(
            entry.status < self._traits[entry.place].held_status
            for entry in self._commands.unfinished()
        ) or not all(map(books.stands_still, list(self._states.values())))

    def _finish(self) -> None:
        try:
            self._write()
            self._trace.add_commands(self._commands.unfinished())
        finally:
            self._trace.close()
        if self._trace.unprofiled:
            warnings.warn(
                f"The timeline has no times for {self._trace.unprofiled:,} of its commands, "
                f"because their queue has no profiling. {HOW_TO_PROFILE}",
                RuntimeWarning,
                stacklevel=7,
            )


@contextlib.contextmanager
def record_timeline(engine: Engine, path: str | os.PathLike[str]) -> Iterator[None]:
    engine.state.require_open()
    if not is_profiling(engine.queue):
        raise ArgumentError(
            "A timeline needs the times of commands, but the pool's queue has no profiling. "
            f"Use Pool(profile=True), or give it a queue that has. {HOW_TO_PROFILE}"
        )
    with Timeline(path).following(engine):
        yield
