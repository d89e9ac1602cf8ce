"""The queues of an unchanged program, which every pool must know."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

import pyopencl as cl

from ..engine import Engine, live_engines
from ..errors import ClosedError

# CL_QUEUE_ON_DEVICE. The host can put no command on such a queue, not even a marker.
_ON_DEVICE = 1 << 2


class _KnownQueue:
    """Is kept on the program's wrapper of a queue, which takes no weak reference."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = cl.CommandQueue.from_int_ptr(queue.int_ptr)

    def add_to(self, engine: Engine) -> None:
        if (engine.context, engine.device) == (self.queue.context, self.queue.device):
            with contextlib.suppress(ClosedError):
                engine.state.add_queue(self.queue)


class KnownQueues:
    def __init__(self) -> None:
        # Marks a wrapper as known.
        self.mark = object()
        # By `id`, oldest first.
        self._queues: weakref.WeakValueDictionary[int, _KnownQueue] = weakref.WeakValueDictionary()

    def learn(self, queue: Any) -> None:
        """Make a queue known to every pool, the program's own too, and to those that come later."""
        if getattr(queue, "_clmem_mark", None) is self.mark:
            return
        if not isinstance(queue, cl.CommandQueue) or queue.properties & _ON_DEVICE:
            return
        known = _KnownQueue(queue)
        self._queues[id(known)] = known
        for engine in live_engines():
            known.add_to(engine)
        vars(queue).update(_clmem_known=known, _clmem_mark=self.mark)

    def add_all_to(self, new_engine: Engine) -> None:
        for known in self._all():
            known.add_to(new_engine)

    def one_of(self, context: cl.Context) -> cl.CommandQueue | None:
        return next((known.queue for known in self._all() if known.queue.context == context), None)

    def _all(self) -> list[_KnownQueue]:
        # A copy in one step, since other threads may be making queues.
        return [known for reference in self._queues.valuerefs() if (known := reference())]
