"""A pool's state and its lock.

Lock rules:

- One lock per pool guards all of its blocks, shelves, timelines, pinned chunks and kernels.
  No thread holds two pools' locks.
- Releasing takes no lock: it appends to `inbox`, which the lock's next holder drains.
- Waits and user hooks happen outside the lock. So does the destruction of memory and of
  objects kept for a command: they go to `trash`, which is emptied on the way out.
- Ctrl-C can cut any update short, so whoever holds the lock passes such errors to `recover`.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import pyopencl as cl

from . import driver, housekeeper
from .allocator import Allocator
from .blocks import NO_BLOCK, Lease
from .cache import Cache
from .copier import Copier
from .errors import ClosedError, Error
from .heap import Heap
from .pressure import Hooks, climb
from .queues import Queues
from .returns import Returns
from .shortages import LateShortage
from .stats import Stats
from .timeline import Timeline
from .tracker import Tracker
from .trimmer import Trimmer

if TYPE_CHECKING:
    from .check import Checker
    from .recording import Recorder

T = TypeVar("T")


class Core:
    """All of a pool but its face. It outlives the face until the last command has ended."""

    def __init__(
        self, queue: cl.CommandQueue, limit: int, host_limit: int, timeout: float, hooks: Hooks
    ) -> None:
        self.context = queue.context
        self.device = queue.device
        self.device_name = self.device.name.strip()
        self.traits = driver.traits_of(self.device)
        self.timeout = timeout
        self.hooks = weakref.ref(hooks)

        self.lock = threading.RLock()
        self.holds_lock: Callable[[], bool] = self.lock._is_owned  # type: ignore[attr-defined]
        self.inbox: list[Lease] = []
        self.trash: list[object] = []
        self.is_closed = False
        # Whether closing has run to its end, which Ctrl-C may prevent.
        self.is_shut = False
        # Set by fork and by exit. Called before the lock is taken, and raises to refuse entry.
        self.gatekeeper: Callable[[], None] | None = None
        # Whether the housekeeper knows that there is something to look after.
        self.is_watched = False
        # Whether nothing needs to see each allocation, so that they may take the short way.
        self.is_plain = True
        self.checker: Checker | None = None
        self.recorders: tuple[Recorder, ...] = ()
        # By dimensions: the usable image formats, with their numbers of channels.
        self.image_formats: dict[int, dict[cl.ImageFormat, int]] = {}
        self._own_queue: cl.CommandQueue | None = None

        self.cache = Cache(limit, self.device.max_mem_alloc_size)
        self.returns = Returns(self)
        self.tracker = Tracker(self.cache, self.trash, self.returns.reshelve, self.watch)
        self.trimmer = Trimmer(self)
        self.allocator = Allocator(self)
        self.heap = Heap(self, host_limit)
        self.copier = Copier()
        self.queues = Queues(self, queue)

    def enter(self) -> threading.RLock:
        """Return the lock, for a ``with`` statement."""
        if self.gatekeeper is not None:
            self.gatekeeper()
        if self.holds_lock():
            raise Error(
                "A finalizer or signal handler called into a pool while this thread was inside "
                "it. Only release(), close(), trim() and stats() are legal there."
            )
        return self.lock

    def is_interrupted(self) -> bool:
        """Return whether taking the lock could deadlock, because this thread holds some pool's."""
        return self.holds_lock() or housekeeper.holds_any_lock()

    def locked(self, work: Callable[..., T], *arguments: Any) -> T:
        """Return ``work(*arguments)``, run under the lock."""
        with self.enter():
            try:
                result = work(*arguments)
            except Error:
                raise
            except BaseException as error:
                self.recover(error)
                raise
        if self.trash:
            self.empty_trash()
        return result

    def recover(self, error: BaseException) -> None:
        """Mend what `error` cut short, and raise a driver's error as clmem's. Needs the lock."""
        self.repair()
        if isinstance(error, cl.Error):
            raise driver.translate(error) from error

    def repair(self) -> None:
        self.returns.repair()
        self.heap.repair()

    def empty_trash(self) -> None:
        try:
            while self.trash:
                self.trash.pop()
        except IndexError:  # Another thread was quicker.
            pass

    def perform(self, nbytes: int, work: Callable[..., T], *arguments: Any) -> T:
        """Like `locked`, for work that enqueues a command on `nbytes` of memory."""
        try:
            return self.locked(work, *arguments)
        except driver.DriverShortageError:
            pass
        shortage = LateShortage(self, lambda: self.locked(work, *arguments), nbytes)
        return climb(shortage, self.hooks(), self.timeout)

    def check_open(self) -> None:
        if self.gatekeeper is not None:
            self.gatekeeper()
        if self.is_closed:
            raise ClosedError("This pool is closed. Make a new one.")

    def update_plainness(self) -> None:
        self.is_plain = not (self.checker or self.recorders) and self.returns.is_holding

    def watch(self) -> None:
        if not self.is_watched:
            self.is_watched = True
            housekeeper.messages.put(None)

    def tend(self, timeline: Timeline) -> None:
        """Follow up on a command that took a short way past `Tracker.enqueue`."""
        self.watch()
        if len(timeline.commands) > timeline.retire_above:
            self.locked(self.tracker.retire, timeline)

    def own_queue(self) -> cl.CommandQueue:
        """Return a queue that no user's command can hold up. Needs the lock."""
        if self._own_queue is None:
            self._own_queue = driver.own(cl.CommandQueue(self.context, self.device))
        return self._own_queue

    def flush_own_queue(self) -> None:
        """Start the unmapping of chunks that were dropped. Needs the lock."""
        if self._own_queue is not None:
            self._own_queue.flush()

    def catch_up(self) -> None:
        """Bring the books up to date with releases and with the device. Needs the lock."""
        self.returns.drain(thorough=True)
        self.returns.fence()
        self.tracker.retire_all()

    def refresh(self) -> None:
        self.locked(self.catch_up)

    def stats(self) -> Stats:
        if self.is_interrupted():  # A finalizer asks, and gets the books as they stand.
            return self.cache.stats()

        def current() -> Stats:
            self.catch_up()
            return self.cache.stats()

        return self.locked(current)

    def stop_holding(self) -> None:
        self.returns.is_holding = self.is_plain = False
        self.watch()

    def do_or_defer(self, task: Callable[..., object], *arguments: Any) -> None:
        """Run `task` now, or leave it to the housekeeper if a finalizer interrupted the pool."""
        if self.is_interrupted():
            housekeeper.messages.put(lambda: task(*arguments))
        else:
            task(*arguments)

    def shut(self) -> None:
        """Kill the handles, and free each block now or when its commands end. Needs the lock."""
        self.is_closed = True
        self.stop_holding()
        returns = self.returns
        returns.drain()
        for block in list(self.cache.blocks):
            if not block.is_owned:
                returns.reshelve(block)
                continue
            # A lent buffer holds the memory by itself, so the pool can simply let go of it.
            block.lent = False
            for lease in (block.lease, *block.loans):
                if lease is not None and lease.block is not NO_BLOCK:
                    returns.end(lease)
        returns.mapped.clear()
        self.heap.close()
        self.copier.close(wait=False)
        self.is_shut = True
        self.catch_up()
