"""Shows the pools every queue. OpenCL cannot list them, so each is seen as it is made or used."""

from __future__ import annotations

import functools

import pyopencl as cl

from ..engine.unchanged import Enqueue
from ..pool import engine_of
from .bounds import bounded
from .patches import Patches
from .pools import Pools
from .private import enqueue_functions


def watch_queues(patches: Patches, pools: Pools) -> None:
    patches.observe(cl.CommandQueue, pools.learn)
    for module, name, command in enqueue_functions():
        function = getattr(module, name)
        watched = Enqueue(function, bounded(command, function), pools)
        patches.replace(module, name, functools.update_wrapper(watched, function))


def watch_user_events(patches: Patches, pools: Pools) -> None:
    """A program may hold one queue back until another has finished, so neither may wait."""

    def stop_waits(event: cl.UserEvent) -> None:
        if pool := pools.pool_for(event.get_info(cl.event_info.CONTEXT)):
            engine_of(pool).state.lend_only_plain()

    patches.observe(cl.UserEvent, stop_waits)
