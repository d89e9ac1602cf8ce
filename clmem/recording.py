"""Connects a trace writer to a pool."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Protocol

from . import process
from .traces.writer import TraceWriter

if TYPE_CHECKING:
    from .core import Core


class Recorder(Protocol):
    """Called under the pool's lock, so each method is quick and never raises."""

    def allocated(self, key: Hashable, nbytes: int, reserved: int) -> None: ...
    def freed(self, key: Hashable, reserved: int) -> None: ...
    def flush(self) -> None: ...


def attach(core: Core, recorder: Recorder) -> None:
    def begin() -> None:
        core.returns.drain()
        for block in core.cache.blocks:
            if block.is_owned:
                recorder.allocated(block, block.nbytes, core.cache.reserved)
        core.recorders += (recorder,)
        core.update_plainness()
        core.watch()

    core.locked(begin)


def detach(core: Core, recorder: Recorder) -> None:
    def end() -> None:
        try:
            core.returns.drain()
        finally:
            core.recorders = tuple(other for other in core.recorders if other is not recorder)
            core.update_plainness()

    if not process.is_forked():
        core.locked(end)


@contextlib.contextmanager
def record(core: Core, path: str | os.PathLike[str]) -> Iterator[None]:
    core.check_open()
    with contextlib.closing(TraceWriter(path)) as writer:
        attach(core, writer)
        try:
            yield
        finally:
            detach(core, writer)
