"""Moves live buffers to blocks that just fit, so that rounding and slack cause no failure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

from .blocks import Block
from .ordering import is_in_use

if TYPE_CHECKING:
    from .core import Core


def worth_moving(core: Core, nbytes: int) -> list[Block]:
    """Return blocks whose spare capacity would make room for `nbytes`, if any would."""
    cache = core.cache
    missing = cache.live + nbytes - cache.limit
    if missing <= 0 or cache.requested + nbytes > cache.limit:
        return []
    movable = [block for block in cache.blocks if _is_movable(block)]
    movable.sort(key=lambda block: (is_in_use(block), block.nbytes - block.capacity))
    for count, block in enumerate(movable, 1):
        missing -= block.capacity - block.nbytes
        if missing <= 0:
            return movable[:count]
    return []


def never_used(core: Core) -> list[Block]:
    """Return the blocks with spare capacity that a lazy driver has yet to find memory for."""
    return [
        block
        for block in core.cache.blocks
        if _is_movable(block) and _is_blank(block) and not is_in_use(block)
    ]


def refit(core: Core, block: Block) -> None:
    """Needs the lock.

    There is no room for two copies on the device, so the contents go through the host, and
    meanwhile the handle has no memory. That is why this copies under the lock. The block is out
    of use and the queue is private, so nothing can hold the copy up.
    """
    if not _is_movable(block) or is_in_use(block):
        return
    size = core.checker.padded(block.nbytes) if core.checker else block.nbytes
    size, flags, contents = min(size, block.memory.size), int(cl.mem_flags.READ_WRITE), None
    if not _is_blank(block):
        flags, contents = flags | cl.mem_flags.COPY_HOST_PTR, np.empty(size, np.uint8)
        cl.enqueue_copy(core.own_queue(), contents, block.memory)
    try:
        block.memory, block.stamp = None, object()
    finally:  # Not even Ctrl-C may leave the handle without memory.
        block.failure, block.tainted, block.home = "its move to a smaller block", True, None
        core.cache.shrink(block)
        block.memory = cl.Buffer(core.context, flags, size, contents)
        block.failure, block.tainted = None, False


def _is_blank(block: Block) -> bool:
    return block.writer is None and block.notes is None


def _is_movable(block: Block) -> bool:
    # Other code holds the memory of a lent block, so only clmem's own handles can follow a move.
    return (
        block.lease is not None
        and not (block.lent or block.tainted)
        and 0 < block.nbytes < block.capacity
    )
