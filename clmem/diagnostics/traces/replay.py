"""Plays a trace to several pools at once, in one pass."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .models import UNLIMITED, ClmemModel, Model, PyopenclModel
from .reader import Operation


@dataclass
class Run:
    """How one pool fares. It stops at the first request that it cannot serve."""

    name: str
    model: Model
    peak_reserved: int = 0
    ran_out_at: Operation | None = None

    def play(self, operation: Operation) -> None:
        # No pool asks the driver for an empty buffer.
        if self.ran_out_at or not operation.nbytes:
            return
        if not operation.allocates:
            self.model.free(operation.id, operation.nbytes)
        elif self.model.allocate(operation.id, operation.nbytes):
            self.peak_reserved = max(self.peak_reserved, self.model.reserved)
        else:
            self.ran_out_at = operation


@dataclass
class Replay:
    """What a trace asked for, and what each pool made of it."""

    clmem: Run
    pyopencl: Run
    pyopencl_coarse: Run
    allocations: int = 0
    frees: int = 0
    peak_live: int = 0
    # What the recording pool really reserved, if the trace says.
    peak_recorded: int | None = None

    @property
    def runs(self) -> tuple[Run, ...]:
        return self.clmem, self.pyopencl, self.pyopencl_coarse


def replay(operations: Iterable[Operation], limit: int | None = None) -> Replay:
    """Play all of `operations` to pools that may each reserve `limit` bytes."""
    room = UNLIMITED if limit is None else limit
    result = Replay(
        Run("clmem", ClmemModel(room)),
        Run("pyopencl MemoryPool", PyopenclModel(room)),
        Run("pyopencl, leading_bits_in_bin_id=1", PyopenclModel(room, leading_bits=1)),
    )
    runs = result.runs
    for operation in operations:
        if operation.allocates:
            result.allocations += 1
            result.peak_live = max(result.peak_live, operation.live)
        else:
            result.frees += 1
        if operation.reserved is not None:
            result.peak_recorded = max(result.peak_recorded or 0, operation.reserved)
        for run in runs:
            run.play(operation)
    return result
