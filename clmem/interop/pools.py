"""The pools of an installation, one for each context."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from typing import Any

import pyopencl as cl

from ..devices.unpooled import driver_buffer
from ..engine import Engine, hurry_worker, seen_queue_of
from ..memory.settings import switch
from ..pool import Pool, engine_of
from .expiry import Expiry
from .tally import SHORTAGE, left_to_driver


class Pools:
    def __init__(self) -> None:
        # These outlast a program's changes to its environment.
        self._check, self._track = switch("check") or None, switch("track") or None
        # Guards the making of pools.
        self._lock = threading.RLock()
        # By the address of the context, which the pool keeps from being used again.
        self._pools: dict[int, Pool] = {}
        self.engines: dict[int, Engine] = {}
        # The program's wrappers of the contexts that it has made since `install`, by address too.
        self._contexts: dict[int, weakref.ref[cl.Context]] = {}

    def all(self) -> list[Pool]:
        return list(self._pools.values())

    def note_context(self, context: cl.Context) -> None:
        with self._lock:
            for key, reference in list(self._contexts.items()):
                if reference() is None and key not in self._pools:
                    self._contexts.pop(key, None)
            self._contexts[context.int_ptr] = weakref.ref(context, hurry_worker)

    def pool_for(self, queue_or_context: Any) -> Pool | None:
        """Return the pool of a queue or a context, or None if no single pool can serve it."""
        queue = queue_or_context if isinstance(queue_or_context, cl.CommandQueue) else None
        context = queue_or_context if queue is None else queue.context
        if not isinstance(context, cl.Context):
            return None
        pool = self._pools.get(context.int_ptr)
        if pool is not None and not engine_of(pool).state.is_closed:
            return pool
        if len(context.devices) > 1:
            return None
        with self._lock:
            pool = self._pools.get(context.int_ptr)
            if pool is None or engine_of(pool).state.is_closed:
                self._drop_abandoned()
                pool = self._pools[context.int_ptr] = self._new_pool(context, queue)
                self.engines[context.int_ptr] = engine_of(pool)
        return pool

    def _new_pool(self, context: cl.Context, queue: cl.CommandQueue | None) -> Pool:
        # One of the program's queues if it has any: a second queue would make reuse dearer.
        queue = queue or seen_queue_of(context) or cl.CommandQueue(context)
        # A wrapper of its own, so that the driver's count shows when the program's are gone.
        own = cl.CommandQueue.from_int_ptr(queue.int_ptr)
        pool = Pool(own, check=self._check, track=self._track)
        pool._replace_driver(functools.partial(_from_driver, pool.context))
        # Weakly, since the pool's state is listed for as long as the pool lives.
        on_empty = functools.partial(Pools._drop_with_context, weakref.ref(self), context.int_ptr)
        engine_of(pool).state.on_visit = Expiry(on_empty)
        hurry_worker()
        return pool

    def _drop_abandoned(self) -> None:
        """A program that makes a context for each job must not pile up their pools."""
        for key, pool in list(self._pools.items()):
            if not engine_of(pool).state.is_closed and not pool.active_blocks:
                pool.trim()
                self._drop_if_queues_are_gone(key)

    @staticmethod
    def _drop_with_context(reference: weakref.ref[Pools], key: int) -> None:
        """Even an empty pool keeps its context, which on an NVIDIA GPU takes hundreds of MiB."""
        if (pools := reference()) is None:
            return
        with pools._lock, contextlib.suppress(cl.Error):
            context = pools._contexts.get(key)
            is_dropped = context is not None and context() is None
            if is_dropped and key in pools._pools and not pools._pools[key].active_blocks:
                pools._drop_if_queues_are_gone(key)

    def _drop_if_queues_are_gone(self, key: int) -> None:
        pool = self._pools[key]
        # The pool's wrapper, its entry among the seen queues and the engine each hold a reference.
        if engine_of(pool).state.count_queues() == 1 and pool.queue.reference_count <= 3:
            del self._pools[key], self.engines[key]

    def free_idle(self) -> None:
        """Give back all that the pools keep for reuse."""
        for pool in self.all():
            if pool.held_blocks:
                pool.trim()


def _from_driver(context: cl.Context, nbytes: int) -> cl.Buffer:
    buffer = driver_buffer(context, cl.mem_flags.READ_WRITE, nbytes)
    left_to_driver.add(SHORTAGE, nbytes)
    return buffer
