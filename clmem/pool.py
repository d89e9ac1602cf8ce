"""The pool's face: the public methods, each a thin layer over the parts."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, DTypeLike

from . import (
    closing,
    completion,
    driver,
    image,
    process,
    recording,
    settings,
    transfer,
)
from .buffer import Buffer
from .check import Checker
from .core import Core
from .devices import default_queue
from .errors import ArgumentError, OutOfMemoryError
from .fill import fill
from .geometry import LARGEST_SIZE, checked_geometry
from .handle import Events
from .host import HostPool, physical_memory
from .launch import launch
from .layout import Layout, Shape, as_array, layout_of, layouts
from .pitched import Pitched, pitch_for
from .pressure import Hook, Hooks
from .program import Builder, Kernel, Program, twin_for
from .report import report
from .scope import Scope
from .sizes import parse_size
from .stand_in import MemoryPoolStandIn
from .stats import Stats

_new = object.__new__


class Pool(MemoryPoolStandIn):
    """Pooled memory on one device, for any number of its queues and any threads.

    With no `queue`, the device is the one that ``PYOPENCL_CTX`` names, else the best that works.
    `limit` bounds device memory (default: all of it) and `host_limit` pinned memory (default: a
    quarter of RAM). At a limit, a request waits up to `timeout` seconds for other threads to
    release something; None waits for ever. ``check=None`` reads ``CLMEM_CHECK``.
    """

    def __init__(
        self,
        queue: cl.CommandQueue | None = None,
        *,
        limit: int | str | None = None,
        host_limit: int | str | None = None,
        timeout: float | None = 0,
        check: bool | None = None,
    ) -> None:
        if queue is not None and not isinstance(queue, cl.CommandQueue):
            raise ArgumentError(
                f"Pool() takes a pyopencl.CommandQueue, not {type(queue).__name__}. "
                "Pass pyopencl.CommandQueue(context), or nothing to let clmem choose a device."
            )
        device_bytes = settings.checked_limit(limit, "limit")
        host_bytes = settings.checked_limit(host_limit, "host_limit")
        seconds, checks = settings.checked_timeout(timeout), settings.is_checking(check)
        # The core holds this weakly. When it is gone, so is every user of the pool.
        self._hooks = Hooks()
        with process.slow_driver_call():
            try:
                self._queue = default_queue() if queue is None else queue
                if device_bytes is None:
                    device_bytes = self._queue.device.global_mem_size
                if host_bytes is None:
                    host_bytes = physical_memory() // 4
                self._core = core = Core(
                    self._queue, device_bytes, host_bytes, seconds, self._hooks
                )
                core.checker = Checker(core) if checks else None
            except cl.Error as error:
                raise driver.translate(error) from error
        core.update_plainness()
        self._timeline = core.queues.main
        self._lease = core.allocator.lease
        self._builder = Builder(core)
        self._host = HostPool(core, self._hooks)
        process.welcome(core, self._hooks)

    @property
    def queue(self) -> cl.CommandQueue:
        """The queue of buffers that were allocated with no other."""
        return self._queue

    @property
    def context(self) -> cl.Context:
        return self._core.context

    @property
    def alignment(self) -> int:
        """The device's base alignment in bytes. A view passed to `run` starts at a multiple."""
        return self._core.traits.alignment

    @property
    def host(self) -> HostPool:
        """Pinned host memory."""
        return self._host

    def empty(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Buffer:
        """Return a buffer that may hold old data."""
        return self._allocate(layout_of(shape, dtype), queue)

    def _allocate(self, layout: Layout, queue: cl.CommandQueue | None) -> Buffer:
        # This is the hottest path, so `Buffer._blank` is written out in it.
        buffer = _new(Buffer)
        buffer._layout = layout
        buffer._pool = self
        buffer._core = core = self._core
        if queue is None:
            buffer._queue = self._queue
            buffer._timeline = timeline = self._timeline
        else:
            buffer._queue = queue
            buffer._timeline = timeline = core.queues.timeline(queue)
        buffer._lease = self._lease(buffer, layout.nbytes, timeline)
        if core.checker is not None:
            _completed(buffer, core.checker.prepare, buffer)
        return buffer

    def zeros(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Buffer:
        """Return a buffer of zero bytes."""
        buffer = self.empty(shape, dtype, queue=queue)
        layout = buffer._layout
        _completed(buffer, fill, buffer, layout, buffer._timeline, b"\0", layout.nbytes)
        return buffer

    def upload(self, array: ArrayLike, *, queue: cl.CommandQueue | None = None) -> Buffer:
        """Return a buffer with a copy of `array`, which is yours again on return."""
        source = array if type(array) is np.ndarray else as_array(array, "upload()")
        key = source.shape, source.dtype
        layout = layouts.get(key) or layout_of(*key)
        buffer = None
        try:
            buffer = self._allocate(layout, queue)
            transfer.send(buffer, layout, buffer._timeline, source, ())
        except BaseException as error:
            if buffer is not None:
                buffer.release()
            if isinstance(error, OutOfMemoryError):  # As `sheds_frames` does.
                traceback.clear_frames(error.__traceback__)
                del array, source
            raise
        return buffer

    def pitched(
        self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None
    ) -> Pitched:
        """Return 2-D or 3-D memory whose rows start at multiples of `alignment`."""
        layout = layout_of(shape, dtype)
        pitch = pitch_for(layout, self.alignment)
        handle = Pitched._blank(self, layout, queue)
        handle._pitch = pitch
        handle._lease = self._lease(handle, handle._extent(), handle._timeline)
        if checker := self._core.checker:
            _completed(handle, checker.prepare, handle)
        return handle

    def image(
        self, shape: Shape, format: cl.ImageFormat, *, queue: cl.CommandQueue | None = None
    ) -> image.Image:
        """Return a 2-D or 3-D image. `shape` is in pixels and in NumPy order."""
        handle = image.allocate(self, shape, format, queue)
        if checker := self._core.checker:
            _completed(handle, checker.prepare, handle)
        return handle

    def scope(self) -> Scope:
        """Return a context manager that allocates as the pool does, and releases it all."""
        self._core.check_open()
        return Scope(self)

    def build(self, source: str | os.PathLike[str], options: Sequence[str] = ()) -> Program:
        """Compile OpenCL C, given as text or as a path. Equal requests give the same program."""
        return self._builder.build(source, options)

    def run(
        self,
        kernel: Kernel | cl.Kernel,
        global_size: Shape,
        *args: Any,
        local_size: Shape | None = None,
        global_offset: Shape | None = None,
        queue: cl.CommandQueue | None = None,
        wait_for: Events = None,
    ) -> cl.Event:
        """Launch `kernel` behind the earlier commands on its buffers, and return its event."""
        if type(kernel) is not Kernel or kernel._core is not self._core:
            kernel = twin_for(self._core, kernel)
        if (
            type(global_size) is int
            and local_size is global_offset is None
            and wait_for is None
            and 0 < global_size <= LARGEST_SIZE
            and (event := kernel._launch((global_size,), None, None, queue, args))
        ):
            return event
        geometry = checked_geometry(kernel._name, global_size, local_size, global_offset)
        is_plain = wait_for is None and 0 not in geometry[0]
        if is_plain and (event := kernel._launch(*geometry, queue, args)):
            return event
        try:
            return launch(self, kernel, geometry, args, queue, wait_for)
        except OutOfMemoryError as error:  # As `sheds_frames` does.
            traceback.clear_frames(error.__traceback__)
            del args
            raise

    def stats(self) -> Stats:
        """Return the statistics of the device memory."""
        return self._core.stats()

    def report(self) -> str:
        """Return text on live, pending and idle memory, and on who holds the most."""
        return report(self._core, self._host.stats())

    def record(self, path: str | os.PathLike[str]) -> AbstractContextManager[None]:
        """Return a context manager that writes an allocation trace to `path`."""
        return recording.record(self._core, path)

    def trim(self, keep: int | str = 0) -> None:
        """Give free blocks back until at most `keep` bytes remain. Busy ones follow later."""
        self._core.do_or_defer(self._core.trimmer.trim, parse_size(keep, "keep"))

    def on_pressure(self, hook: Callable[[int], object]) -> Hook:
        """Call ``hook(shortfall_bytes)`` when a request would not fit, for as long as it helps."""
        self._core.check_open()
        return self._hooks.add(hook)

    def finish(self) -> None:
        """Wait for all tracked work. Raises DeviceError if any has failed since the last call."""
        completion.finish(self._core)

    def close(self) -> None:
        """Wait for all tracked work, then free everything and kill the live handles."""
        closing.close(self._core, wait=True)

    def __enter__(self) -> Pool:
        self._core.check_open()
        return self

    def __exit__(self, exception_type: object, *rest: object) -> None:
        closing.close(self._core, wait=exception_type is None)

    def __repr__(self) -> str:
        state = ", closed" if self._core.is_closed else ""
        return f"<clmem.Pool on {self._core.device_name}{state}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("A pool cannot be pickled or copied. Make one in each process.")

    def add_queue(self, queue: cl.CommandQueue) -> None:
        """Name a queue on which other code uses lent buffers."""
        self._core.check_open()
        self._core.queues.timeline(queue)


def _completed(handle: Any, step: Callable[..., object], *arguments: Any) -> None:
    """Take the last step of an allocation, which leaves nothing behind if it fails."""
    try:
        step(*arguments)
    except BaseException:
        handle.release()
        raise
