"""What buffers, views, pitched memory and images share: a lifetime and transfers."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray

from . import transfer
from .blocks import NO_BLOCK, NO_LEASE, Block, Lease
from .errors import ArgumentError, ClosedHandleError, Error, OutOfMemoryError, ReleasedError
from .layout import Layout
from .pressure import sheds_frames
from .report import call_site
from .timeline import Command, Timeline

if TYPE_CHECKING:
    from .core import Core
    from .pool import Pool

H = TypeVar("H", bound="Handle")
Events = Iterable[cl.Event] | None
Waits = list[cl.Event] | None


class Handle:
    """Pooled device memory. A context manager that releases it."""

    __slots__ = (
        "__weakref__", "_core", "_epitaph", "_layout", "_lease", "_pool", "_queue", "_timeline",
    )  # fmt: skip

    _pool: Pool
    _core: Core
    _lease: Lease
    # Of the host arrays that it is read into. Replaced, under the lock, by a resize.
    _layout: Layout
    _queue: cl.CommandQueue
    _timeline: Timeline
    # In check mode, once released: where it was allocated and released.
    _epitaph: str
    # Whether a transfer can be cut into pieces at any byte.
    _is_linear: ClassVar[bool] = False
    # Whether it is linear, starts where its block's contents do, and holds its own lease.
    _is_whole: ClassVar[bool] = False

    def __init__(self) -> None:
        raise ArgumentError(f"{type(self).__name__} objects come from a Pool's methods.")

    @classmethod
    def _blank(cls: type[H], pool: Pool, layout: Layout, queue: cl.CommandQueue | None) -> H:
        """Return a handle that has all but its lease."""
        handle = object.__new__(cls)
        handle._pool, handle._core, handle._layout = pool, pool._core, layout
        handle._lease = NO_LEASE
        handle._queue = pool.queue if queue is None else queue
        queues = pool._core.queues
        handle._timeline = queues.main if queue is None else queues.timeline(queue)
        return handle

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._layout.size

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def capacity_bytes(self) -> int:
        """The size of the block behind the handle, or 0 once it is released."""
        return self._lease.block.capacity

    @property
    def queue(self) -> cl.CommandQueue:
        """The queue that calls use unless they are given another."""
        return self._queue

    def release(self) -> None:
        """Give the memory back. Legal at any time, on any thread; never waits or raises."""
        lease = self._lease
        if lease is not NO_LEASE:
            core = self._core
            if core.checker is not None:
                self._write_epitaph(lease.block)
            self._lease = NO_LEASE
            core.inbox.append(lease)

    def __enter__(self: H) -> H:
        if self._lease.block is NO_BLOCK:
            raise self._dead_error()
        return self

    def __exit__(self, exception_type: object, exception: object, trace: object) -> None:
        self.release()

    @sheds_frames
    def write(
        self, array: ArrayLike, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Copy in an array of the same shape and dtype. It is yours again on return."""
        transfer.write(self, array, queue, wait_for)

    def read(
        self,
        out: NDArray[Any] | None = None,
        *,
        queue: cl.CommandQueue | None = None,
        wait_for: Events = None,
    ) -> NDArray[Any]:
        """Wait for the contents, and return them in `out` or in a new array."""
        try:
            return transfer.read(self, out, queue, wait_for)
        except OutOfMemoryError as error:  # As `sheds_frames` does, without the cost of a call.
            traceback.clear_frames(error.__traceback__)
            del self, out
            raise

    @sheds_frames
    def write_async(
        self, array: NDArray[Any], *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> cl.Event:
        """Start copying in a C-contiguous array. Leave it alone until the event has ended."""
        return transfer.start(self, array, queue, wait_for, to_device=True)

    @sheds_frames
    def read_async(
        self, out: NDArray[Any], *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> cl.Event:
        """Start copying out to a C-contiguous array. Leave it alone until the event has ended."""
        return transfer.start(self, out, queue, wait_for, to_device=False)

    def __repr__(self) -> str:
        state = "" if self._is_alive() else ", released"
        return f"<clmem.{type(self).__name__} {self._layout}{state}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("Device memory cannot be pickled or copied. Use read() or copy_from().")

    def _is_alive(self) -> bool:
        return self._lease.block is not NO_BLOCK and not self._core.is_closed

    def _block(self, subject: str = "") -> Block:
        """Return the block, which stays the handle's only while the lock is held."""
        block = self._lease.block
        if block is NO_BLOCK or self._core.is_closed:
            raise self._dead_error(subject)
        return block

    def _dead_error(self, subject: str = "") -> Error:
        subject = f"{subject or 'This ' + type(self).__name__.lower()}, {self._layout},"
        if self._core.is_closed:
            return ClosedHandleError(f"{subject} was released when its pool closed.")
        epitaph = getattr(self, "_epitaph", "Set CLMEM_CHECK=1 to see the line that released it.")
        return ReleasedError(
            f"{subject} was released. Use it before release(), or inside its `with` block.\n"
            + epitaph
        )

    def _write_epitaph(self, block: Block) -> None:
        origin = f"allocated at {block.notes.site} and " if block.notes else ""
        self._epitaph = f"It was {origin}released at {call_site()}."

    def _position(self) -> int:
        """Return how many bytes into its block's contents the handle starts."""
        return 0

    def _extent(self) -> int:
        """Return how many bytes of its block the handle spans."""
        return self._layout.nbytes

    def _timeline_for(self, queue: cl.CommandQueue | None) -> Timeline:
        return self._timeline if queue is None else self._core.queues.timeline(queue)

    def _enqueue(
        self,
        layout: Layout,
        timeline: Timeline,
        is_write: bool,
        call: Callable[..., cl.Event],
        arguments: tuple[Any, ...],
        gates: Sequence[cl.Event],
        keep: object,
    ) -> Command:
        """Track ``call(queue, waits, block, *arguments)``. Needs the lock."""
        block = self._block()
        if self._layout is not layout:
            raise transfer.ResizedError("Another thread resized the buffer during this call.")
        reads, writes = ((), (block,)) if is_write else ((block,), ())
        arguments = (block, *arguments)
        return self._core.tracker.enqueue(timeline, reads, writes, call, arguments, gates, keep)

    def _copy_in(
        self, queue: cl.CommandQueue, waits: Waits, block: Block, source: Any, at: int
    ) -> cl.Event:
        """Enqueue a write, `at` bytes in if the handle is linear, without waiting."""
        raise NotImplementedError

    def _copy_out(
        self, queue: cl.CommandQueue, waits: Waits, block: Block, target: Any
    ) -> cl.Event:
        """Enqueue a read of the whole contents, without waiting."""
        raise NotImplementedError
