"""Makes clmem the allocator of every pyopencl array that is given none."""

from __future__ import annotations

import functools
import gc
import threading
import warnings
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from .driver import OwnQueue
from .pool import Pool


class Installation:
    """An active `install`. A context manager that uninstalls it."""

    def __init__(self) -> None:
        self._is_active = True
        # By context. None for one with several devices, which no single pool can serve.
        self._pools: dict[int, Pool | None] = {}
        # Keeps each key's address from being used again.
        self._contexts: list[cl.Context] = []
        self._lock = threading.RLock()
        self._patches = [
            (Array, Array.__init__, self._array_init(Array.__init__)),
            (cl.CommandQueue, cl.CommandQueue.__init__, self._queue_init(cl.CommandQueue.__init__)),
        ]
        for cls, _, patched in self._patches:
            cls.__init__ = patched  # type: ignore[misc]

    @property
    def pools(self) -> list[Pool]:
        """One pool for each context in which an array has been allocated."""
        return [pool for pool in list(self._pools.values()) if pool is not None]

    def uninstall(self) -> None:
        """Give new arrays pyopencl's own allocation again. Existing ones stay valid."""
        self._is_active = False
        for cls, original, patched in self._patches:
            # Under a later patch, ours has to stay in the chain. It does nothing there.
            if cls.__dict__["__init__"] is patched:
                cls.__init__ = original  # type: ignore[misc]

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()

    def _array_init(self, original: Any) -> Any:
        @functools.wraps(original)
        def __init__(  # noqa: N807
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
            if self._is_active and allocator is None and data is None:
                place = cq or kwargs.get("_queue") or kwargs.get("_context")
                if isinstance(place, cl.CommandQueue):
                    allocator = self._pool_for(place.context, place)
                elif isinstance(place, cl.Context):
                    allocator = self._pool_for(place, None)
            original(array, cq, shape, dtype, order, allocator, data, *args, **kwargs)

        return __init__

    def _queue_init(self, original: Any) -> Any:
        def __init__(queue: cl.CommandQueue, *args: Any, **kwargs: Any) -> None:  # noqa: N807
            original(queue, *args, **kwargs)
            if self._is_active and not isinstance(queue, OwnQueue):
                with self._lock:
                    pool = self._pools.get(queue.context.int_ptr)
                if pool is not None and not pool._core.is_closed:
                    pool.add_queue(queue)

        return __init__

    def _pool_for(self, context: cl.Context, queue: cl.CommandQueue | None) -> Pool | None:
        key = context.int_ptr
        if key not in self._pools:
            with self._lock:
                if key not in self._pools:
                    self._contexts.append(context)
                    is_single = len(context.devices) == 1
                    self._pools[key] = _new_pool(context, queue) if is_single else None
        return self._pools[key]


def _new_pool(context: cl.Context, queue: cl.CommandQueue | None) -> Pool:
    with warnings.catch_warnings():
        # pyopencl warns when a queue is touched after its `with` block, but it may still be used.
        warnings.simplefilter("ignore")
        # OpenCL cannot list a context's queues. Later ones announce themselves when made.
        queues = [
            other
            for other in gc.get_objects()
            if issubclass(type(other), cl.CommandQueue) and _is_users_queue(other, context)
        ]
        pool = Pool(queue or (queues[0] if queues else cl.CommandQueue(context)))
        for other in queues:
            pool.add_queue(other)
    return pool


def _is_users_queue(queue: cl.CommandQueue, context: cl.Context) -> bool:
    try:
        return not isinstance(queue, OwnQueue) and queue.context == context
    except (TypeError, cl.Error):  # Its constructor has failed, or is still running.
        return False


def install() -> Installation:
    """Make clmem the default allocator of ``pyopencl.array``, on every queue."""
    return Installation()
