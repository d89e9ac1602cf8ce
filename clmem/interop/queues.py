"""Shows the pools every queue. OpenCL cannot list them, so each is seen as it is made or used."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from .bounds import bounded
from .patches import Patches
from .pools import Pools
from .private import enqueue_functions


def watch_queues(patches: Patches, pools: Pools) -> None:
    original = cl.CommandQueue.__init__

    @functools.wraps(original)
    def init(queue: cl.CommandQueue, *args: Any, **kwargs: Any) -> None:
        original(queue, *args, **kwargs)
        pools.learn(queue)

    patches.replace(cl.CommandQueue, "__init__", init)
    # The compiled class would go past the new `__init__`. Only its subclasses would not.
    patches.divert(cl.CommandQueue, functools.partial(type.__call__, cl.CommandQueue))
    for module, name, command in enqueue_functions():
        patches.replace(module, name, _watched(command, getattr(module, name), pools))


def _watched(command: str, original: Callable[..., Any], pools: Pools) -> Callable[..., Any]:
    checked = bounded(command, original)

    @functools.wraps(original)
    def enqueue(*args: Any, **kwargs: Any) -> Any:
        pools.learn(args[0] if args else kwargs.get("queue"))
        try:
            return checked(*args, **kwargs)
        except cl.MemoryError:
            # A driver may allocate at the first command, and miss the memory that a pool keeps.
            if not pools.free_idle():
                raise
        return checked(*args, **kwargs)

    return enqueue
