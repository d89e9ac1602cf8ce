"""Makes clmem the allocator of every pyopencl array that is given none.

OpenCL cannot list a context's queues, and pyopencl's constructor cannot be hooked. So a queue is
learned where it is used: by an array, or by any of pyopencl's enqueue functions.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any

import pyopencl as cl
from pyopencl import _cl
from pyopencl.array import Array

from ..engine import books
from ..errors import ClosedError
from ..pool import Pool, engine_of, observers

_COPY = "_enqueue_copy_buffer"

# Guards `_patches`, and the making of pools.
_lock = threading.RLock()
_patches: _Patches | None = None


class _Patches:
    """The changes to pyopencl, and the pools behind them. Nested installations share one."""

    def __init__(self) -> None:
        self.users = 0
        # By the address of the context, which the pool keeps from being used again.
        self.pools: dict[int, Pool] = {}
        # Marks a queue as known to all pools so far. Not `self`, which holds the pools.
        self._mark = object()
        observers.append(self._forget_marks)
        self._undo: list[tuple[Any, str, Any, Any]] = []
        self._replace(Array, "__init__", self._array_init(Array.__init__))
        for name, function in list(vars(_cl).items()):
            if name.lstrip("_").startswith("enqueue_"):
                watched = self._watched(_exact_copy(function) if name == _COPY else function)
                self._replace(_cl, name, watched)
                if getattr(cl, name, None) is function:
                    self._replace(cl, name, watched)

    def _replace(self, holder: Any, name: str, patched: Any) -> None:
        self._undo.append((holder, name, getattr(holder, name), patched))
        setattr(holder, name, patched)

    def undo(self) -> None:
        observers.remove(self._forget_marks)
        for holder, name, original, patched in self._undo:
            # Under someone else's later patch, ours has to stay in the chain.
            if getattr(holder, name) is patched:
                setattr(holder, name, original)

    def _array_init(self, original: Any) -> Any:
        @functools.wraps(original)
        def init(
            array: Array,
            cq: Any,
            shape: Any,
            dtype: Any,
            order: str = "C",
            allocator: Any = None,
            data: Any = None,
            *args: Any,
            **kwargs: Any,
        ) -> None:
            place = cq or kwargs.get("_queue") or kwargs.get("_context")
            if self.users and allocator is None and data is None:
                allocator = self._pool_for(place)
            self._learn(place)
            original(array, cq, shape, dtype, order, allocator, data, *args, **kwargs)

        return init

    def _watched(self, original: Any) -> Any:
        @functools.wraps(original)
        def enqueue(*args: Any, **kwargs: Any) -> Any:
            self._learn(args[0] if args else kwargs.get("queue"))
            return original(*args, **kwargs)

        return enqueue

    def _learn(self, queue: Any) -> None:
        mark = self._mark
        if not isinstance(queue, cl.CommandQueue) or getattr(queue, "_clmem_mark", None) is mark:
            return
        # The program's own pools too: it may well pass one as `allocator`.
        for engine in books.live_engines():
            if (engine.context, engine.device) == (queue.context, queue.device):
                with contextlib.suppress(ClosedError):
                    books.add_queue(engine.state, queue)
        queue._clmem_mark = mark  # type: ignore[attr-defined]

    def _forget_marks(self, new_engine: object) -> None:
        self._mark = object()

    def _pool_for(self, place: Any) -> Pool | None:
        queue = place if isinstance(place, cl.CommandQueue) else None
        context = place if queue is None else queue.context
        if not isinstance(context, cl.Context):
            return None
        pool = self.pools.get(context.int_ptr)
        if pool is not None and not engine_of(pool).state.is_closed:
            return pool
        if len(context.devices) > 1:  # No single pool can serve it.
            return None
        with _lock:
            pool = self.pools.get(context.int_ptr)
            if pool is None or engine_of(pool).state.is_closed:
                self._drop_abandoned_pools()
                # A wrapper of its own, so that the driver's count shows when the user's are gone.
                own = cl.CommandQueue.from_int_ptr(queue.int_ptr) if queue else None
                pool = self.pools[context.int_ptr] = Pool(own or cl.CommandQueue(context))
        return pool

    def _drop_abandoned_pools(self) -> None:
        """A program that makes a context for each job must not pile up their pools."""
        for key, pool in list(self.pools.items()):
            state = engine_of(pool).state
            if not state.is_closed and not pool.active_blocks:
                pool.trim()
                # The pool's wrapper holds one reference to the queue, and its engine another.
                if books.count_queues(state) == 1 and pool.queue.reference_count <= 2:
                    del self.pools[key]


def _exact_copy(original: Any) -> Any:
    def copy(
        queue: Any, src: Any, dst: Any, byte_count: int = -1, *args: Any, **kwargs: Any
    ) -> Any:
        # By default pyopencl copies all of the smaller driver buffer, spare capacity included.
        if byte_count == -1:
            byte_count = min(src.size, dst.size)
        return original(queue, src, dst, byte_count, *args, **kwargs)

    return copy


class Installation:
    """An active `install`. A context manager that uninstalls it."""

    def __init__(self) -> None:
        global _patches
        with _lock:
            self._patches = _patches = _patches or _Patches()
            self._patches.users += 1
            self._is_active = True

    @property
    def pools(self) -> list[Pool]:
        """One pool for each context in which an array has been allocated."""
        return list(self._patches.pools.values())

    def uninstall(self) -> None:
        """Give new arrays pyopencl's own allocation again. Existing ones stay valid."""
        global _patches
        with _lock:
            if self._is_active:
                self._is_active = False
                self._patches.users -= 1
                if not self._patches.users:
                    self._patches.undo()
                    _patches = None

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()


def install() -> Installation:
    """Make clmem the default allocator of ``pyopencl.array``, on every queue."""
    return Installation()
