"""Shows the pools every queue. OpenCL cannot list them, so each is seen as it is made or used."""

from __future__ import annotations

import functools

import pyopencl as cl

from ..engine import Enqueue
from ..private import enqueue_functions
from .bounds import bounded
from .patches import Patches
from .pools import Pools


def watch_queues(patches: Patches, pools: Pools) -> None:
    patches.observe(cl.CommandQueue, pools.queues.learn)
    for module, name, command in enqueue_functions():
        function = getattr(module, name)
        watched = Enqueue(function, bounded(command, function), pools)
        patches.replace(module, name, functools.update_wrapper(watched, function))
