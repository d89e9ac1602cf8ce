"""Records when the commands of some pools ran, and how much memory the pools held meanwhile."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator

import pyopencl as cl

from ..background import worker
from ..devices.traits import Traits, traits_of
from ..engine import Engine, device_key_of, now, poll, profiled_event
from ..errors import ArgumentError
from ..memory.settings import HOW_TO_PROFILE, is_profiling
from .chrome_trace import ChromeTrace
from .command_log import CommandLog, DeviceKey, Label, take_rows
from .recording import Recording

# At the end, commands are given up once nothing has been running for this long.
_STILL_SECONDS = 1.0


class Timeline(Recording):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._trace = ChromeTrace(path)
        self._commands = CommandLog()
        self._traits: dict[DeviceKey, Traits] = {}
        self._opener = threading.get_ident()
        super().__init__()

    def attach(self, engine: Engine) -> None:
        self._traits[engine.state.device_key] = engine.traits
        super().attach(engine)
        engine.state.attach_command_log(self._commands.rows)

    def add_foreign(
        self, event: cl.Event, queue: cl.CommandQueue, label: Label, enqueued_at: float
    ) -> None:
        """Add a command that other code has enqueued through pyopencl."""
        device_key = device_key_of(queue)
        if device_key not in self._traits:
            self._traits[device_key] = traits_of(queue.device)
            worker.start()  # The program may have no pool.
        profiled = profiled_event(event, queue, self._traits[device_key])
        self._commands.rows.append((profiled, False, device_key, label, enqueued_at))

    def _is_waiting(self) -> bool:
        return bool(self._commands.unfinished())

    def _write(self) -> None:
        for time, pool, _, _, reserved, live in take_rows(self._log):
            self._trace.add_memory(self._states[pool].device_key, pool, time, live, reserved)
        # Oclgrind takes calls from one thread only.
        is_simulated = any(traits.is_simulator for traits in list(self._traits.values()))
        if not is_simulated or threading.get_ident() == self._opener:
            self._trace.add_commands(self._commands.take_ended())
        self._trace.flush()

    def _stop(self, waits: bool) -> None:
        for state in list(self._states.values()):
            state.detach_command_log(self._commands.rows)
        super()._stop(waits)
        if waits:
            self._await_commands()

    def _await_commands(self) -> None:
        """Wait for them to end, unless they stand behind an event that may never be set."""
        for entry in {entry.queue: entry for entry in self._commands.unfinished()}.values():
            entry.event.flush()
        left, moved_at = -1, now()

        def is_over() -> bool:
            nonlocal left, moved_at
            with self._lock:
                self.write_news()
                unfinished = self._commands.unfinished()
            if len(unfinished) != left or self._is_running():
                left, moved_at = len(unfinished), now()
            return not unfinished or now() - moved_at > _STILL_SECONDS

        poll(is_over, float("inf"))

    def _is_running(self) -> bool:
        return any(
            entry.status < self._traits[entry.device_key].held_status
            for entry in self._commands.unfinished()
        ) or not all(state.stands_still() for state in list(self._states.values()))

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
