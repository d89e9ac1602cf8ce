"""Makes clmem the allocator of every pyopencl array that is given none.

OpenCL cannot list a context's queues, and pyopencl's constructor cannot be hooked. So a queue is
learned where it is used: by an array, or by any of pyopencl's enqueue functions.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

import pyopencl as cl
from pyopencl import _cl
from pyopencl.array import Array

from .driver import OWN
from .pool import Pool

_COPY = "_enqueue_copy_buffer"

# Guards `_patches`, and the making of pools.
_lock = threading.RLock()
_patches: _Patches | None = None


class _Patches:
    """The changes to pyopencl, and the pools behind them. Nested installations share one."""

    def __init__(self) -> None:
        self.users = 0
        # By the context's address. The context is held so that the address stays its own. There
        # is no pool for a context of several devices.
        self.pools: dict[int, tuple[cl.Context, Pool | None]] = {}
        # Marks a queue as known to its pool. Not `self`, or each queue would hold all pools.
        self._mark = object()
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
        def enqueue(*args: Any, **kwargs: Any) -> Any:
            self._learn(args[0] if args else kwargs.get("queue"))
            return original(*args, **kwargs)

        return enqueue

    def _learn(self, queue: Any) -> None:
        mark = getattr(queue, "_clmem_mark", None)
        if mark is self._mark or mark is OWN or not isinstance(queue, cl.CommandQueue):
            return
        _, pool = self.pools.get(queue.context.int_ptr, (None, None))
        if pool is not None and not pool._core.is_closed:
            pool.add_queue(queue)
            queue._clmem_mark = self._mark  # type: ignore[attr-defined]

    def _pool_for(self, place: Any) -> Pool | None:
        queue = place if isinstance(place, cl.CommandQueue) else None
        context = place if queue is None else queue.context
        if not isinstance(context, cl.Context):
            return None
        key = context.int_ptr
        if key not in self.pools:
            with _lock:
                if key not in self.pools:
                    is_single = len(context.devices) == 1
                    pool = Pool(queue or cl.CommandQueue(context)) if is_single else None
                    self.pools[key] = context, pool
        return self.pools[key][1]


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
        return [pool for _, pool in list(self._patches.pools.values()) if pool is not None]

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
