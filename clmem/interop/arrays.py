"""Makes a pool the allocator of every pyopencl array that is given none."""

from __future__ import annotations

import functools
from typing import Any

from pyopencl.array import Array

from ..private import queue_or_context_of
from .patches import Patches
from .pools import Pools


def serve_arrays(patches: Patches, pools: Pools) -> None:
    original = Array.__init__

    @functools.wraps(original)
    def init(
        array: Array,
        cq: Any,
        shape: Any,
        dtype: Any,
        order: Any = "C",
        allocator: Any = None,
        data: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        queue_or_context = queue_or_context_of(cq, kwargs)
        if patches.is_active and allocator is None and data is None:
            allocator = pools.pool_for(queue_or_context)
        pools.queues.learn(queue_or_context)
        original(array, cq, shape, dtype, order, allocator, data, *args, **kwargs)

    patches.replace(Array, "__init__", init)
