"""Shows the pools every queue. OpenCL cannot list them, so each is seen as it is made or used."""

from __future__ import annotations

import functools
from typing import Any

import pyopencl as cl

from ..engine.unchanged import Enqueue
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
        function = getattr(module, name)
        watched = Enqueue(function, bounded(command, function), pools)
        patches.replace(module, name, functools.update_wrapper(watched, function))
