"""The trace and the timeline of ``clmem run``, which follow every pool of its own process."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from ..diagnostics.recording import Recording, TraceRecording
from ..diagnostics.timeline import Timeline
from ..engine import Engine
from ..interop.profiling import reporting_commands
from ..pool import observers


def start_recordings(
    trace: str | None,
    timeline: str | None,
    cleanup: contextlib.ExitStack,
    has_ended_well: Callable[[], bool],
) -> None:
    def follow(recording: Recording) -> None:
        def attach(engine: Engine) -> None:
            if os.getpid() == parent:
                recording.attach(engine)

        cleanup.callback(lambda: recording.close(waits=has_ended_well()))
        recording.start()
        observers.append(attach)
        cleanup.callback(observers.remove, attach)

    parent = os.getpid()
    if trace is not None:
        follow(TraceRecording(trace))
    if timeline is not None:
        follow(recording := Timeline(timeline))
        cleanup.enter_context(reporting_commands(recording.add_foreign))
