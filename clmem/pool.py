"""The pool: its public methods, each of which passes the call on to one part.

`empty`, `empty_like`, `upload`, `run`, `apply` and `__call__` are compiled, in `PoolFront`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NoReturn, SupportsIndex

import pyopencl as cl
from numpy.typing import DTypeLike

from .background import futures, worker
from .devices import default_device, find_device, new_queue, traits
from .devices.refusals import translating
from .diagnostics.check import CheckedEngine
from .diagnostics.recording import record
from .diagnostics.report import report
from .diagnostics.timeline import record_timeline
from .engine import Engine, PoolFront, is_forked, require_unforked
from .errors import ArgumentError
from .layout import Shape
from .memory import settings
from .memory.buffer import Buffer
from .memory.fill import zeroed
from .memory.host import HostPool
from .memory.image import Image, ImageMaker
from .memory.pitched import Pitched, allocate_pitched
from .memory.scope import Scope
from .memory.stand_in import MemoryPoolStandIn
from .memory.streaming import map_items
from .pressure.holders import Holder, device_holders
from .pressure.hooks import Hook
from .pressure.out_of_memory import clears_frames
from .pressure.shortages import DeviceLadder, trim
from .programs.foreign_kernels import copy_kernel
from .programs.program import Builder, Program
from .sizes import parse_size
from .stats import Stats

# Each is called with every new pool's engine.
observers: list[Callable[[Engine], None]] = []


class Pool(PoolFront[Buffer], MemoryPoolStandIn):
    """Pooled memory on one device, for any number of its queues and any threads.

    Give a `queue`, or a `device`: one of `list_devices`, its index or a part of its name. With
    neither, the device is the one that ``PYOPENCL_CTX`` names, else the best that works.
    `limit` bounds device memory (default: all of it) and `host_limit` pinned memory (default: a
    quarter of RAM). At a limit, a request waits up to `timeout` seconds for other threads to
    release something; None waits for ever. With `spill`, live buffers move to host memory when
    nothing else makes room. `track` records the call stack of each allocation, and `profile` gives
    the pool's queues profiling. None for `check` or `track` reads ``CLMEM_CHECK`` or
    ``CLMEM_TRACK``.
    """

    def __init__(
        self,
        queue: cl.CommandQueue | None = None,
        *,
        device: cl.Device | int | str | None = None,
        limit: int | str | None = None,
        host_limit: int | str | None = None,
        timeout: float | None = 0,
        check: bool | None = None,
        spill: bool = False,
        track: bool | None = None,
        profile: bool = False,
    ) -> None:
        given = settings.checked(limit, host_limit, timeout, check, spill, track, profile)
        settings.check_queue(queue, device, given.profile)
        engine_type = CheckedEngine if given.check else Engine
        require_unforked()
        with translating(), contextlib.ExitStack() as afterwards:
            afterwards.callback(worker.start)  # It also frees what is left of a pool that fails.
            if queue is None:
                chosen = default_device() if device is None else find_device(device)
                queue = new_queue(chosen, given.profile)
            engine = engine_type(
                queue,
                traits.traits_of(queue.device),
                DeviceLadder(given.timeout, given.spill),
                queue.device.global_mem_size if given.limit is None else given.limit,
                given.host_limit,
                given.spill,
                given.track,
                settings.copy_threads(),
            )
        PoolFront.__init__(self, engine, Buffer, copy_kernel)
        MemoryPoolStandIn.__init__(self, engine)
        self._builder = Builder(engine)
        self._images = ImageMaker(engine)
        self._host = HostPool(engine)
        for observer in observers:
            observer(engine)

    @property
    def queue(self) -> cl.CommandQueue:
        """The queue of buffers that were allocated with no other."""
        return self._engine.queue

    @property
    def context(self) -> cl.Context:
        return self._engine.context

    @property
    def device(self) -> cl.Device:
        return self._engine.device

    @property
    def alignment(self) -> int:
        """The device's base alignment in bytes. A kernel can use a view at a multiple in place."""
        alignment: int = self._engine.traits.alignment
        return alignment

    @property
    def limit(self) -> int:
        """The most device memory that the pool reserves, in bytes."""
        return self._engine.state.limit

    @property
    def host_limit(self) -> int:
        """The most pinned memory that the pool reserves, in bytes."""
        return self._engine.state.host_limit

    @property
    def host(self) -> HostPool:
        """Pinned host memory."""
        return self._host

    def zeros(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Buffer:
        """Return a buffer of zero bytes."""
        return zeroed(self._engine, self.empty(shape, dtype, queue=queue))

    @clears_frames
    def zeros_like(
        self,
        prototype: object,
        dtype: DTypeLike | None = None,
        *,
        queue: cl.CommandQueue | None = None,
    ) -> Buffer:
        """Return what `empty_like` does, but of zero bytes."""
        return zeroed(self._engine, self.empty_like(prototype, dtype, queue=queue))

    def pitched(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Pitched:
        """Return 2-D or 3-D memory whose rows start at multiples of `alignment`."""
        return allocate_pitched(self._engine, shape, dtype, queue)

    def image(
        self, shape: Shape, format: cl.ImageFormat, *, queue: cl.CommandQueue | None = None
    ) -> Image:
        """Return a 2-D or 3-D image. `shape` is in pixels and in NumPy order."""
        return self._images.allocate(shape, format, queue)

    def scope(self) -> Scope:
        """Return a context manager that allocates as the pool does, and releases it all."""
        self._engine.state.require_open()
        return Scope(self)

    def build(self, source: str | os.PathLike[str], options: Sequence[str] = ()) -> Program:
        """Compile OpenCL C, given as text or as a path. Equal requests give the same program."""
        return self._builder.build(source, options)

    def map(
        self, step: Callable[..., object], items: Iterable[object], *, depth: int | None = None
    ) -> Generator[Any, None, None]:
        """Upload each item, call `step` with its buffer, and yield what that returns, read back.

        Results come in order. Up to `depth` rounds are in flight, so `items` is read ahead.
        """
        self._engine.state.require_open()
        return map_items(self, step, items, depth)

    def stats(self) -> Stats:
        """Return the statistics of the device memory."""
        return self._engine.stats()

    def reset_peak(self) -> None:
        """Start ``peak_reserved_bytes`` again from what is reserved now, here and in `host`."""
        self._engine.state.reset_peak()

    def holders(self) -> list[Holder]:
        """Return the live buffers in groups, largest first. With `track`, a group is a stack."""
        return device_holders(self._engine.state)

    def report(self) -> str:
        """Return text on live, pending, idle and spilled memory, and on who holds the most."""
        return report(self._engine, self._host.stats())

    def record(self, path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that writes an allocation trace to `path`."""
        return record(self._engine, path)

    def record_timeline(
        self, path: str | os.PathLike[str]
    ) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that writes a Chrome trace of commands and memory to `path`."""
        return record_timeline(self._engine, path)

    def trim(self, keep: int | str = 0) -> None:
        """Give free blocks back until at most `keep` bytes remain. Busy ones follow later."""
        trim(self._engine, parse_size(keep, "keep"))

    def on_pressure(self, hook: Callable[[int], object]) -> Hook:
        """Call ``hook(shortfall_bytes)`` when a request would not fit, for as long as it helps."""
        self._engine.state.require_open()
        added: Hook = self._engine.ladder.hooks.add(hook)
        return added

    def finish(self) -> None:
        """Wait for all tracked work and, once memory was lent, for all on the pool's own queue.

        Raises DeviceError if any has failed since the last call.
        """
        try:
            self._engine.finish()
        finally:
            futures.complete_ended()

    def close(self) -> None:
        """Wait for all tracked work, then free everything and kill the live handles."""
        self._close(waits=True)

    def allocate(self, size: SupportsIndex) -> cl.Buffer:
        """The same as ``pool(size)``."""
        return self(size)

    def add_queue(self, queue: cl.CommandQueue) -> None:
        """Name a queue on which C code uses lent buffers, and not through pyopencl."""
        self._engine.state.add_queue(queue, True)

    def __enter__(self) -> Pool:
        self._engine.state.require_open()
        return self

    def __exit__(self, exception_type: object, *rest: object) -> None:
        self._close(waits=exception_type is None)

    def _close(self, *, waits: bool) -> None:
        try:
            self._engine.close(waits)
        finally:
            if waits and self._engine.state.is_closed and not is_forked():
                futures.complete_ended()
                worker.join_if_idle()

    def __repr__(self) -> str:
        state = self._engine.state
        return f"<clmem.Pool on {state.device_name}{', closed' if state.is_closed else ''}>"

    def __copy__(self) -> Pool:
        return self

    def __deepcopy__(self, memo: object) -> Pool:
        return self

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("A pool cannot be pickled. Make one in each process.")


def engine_of(pool: Pool) -> Engine:
    return pool._engine
