"""The methods that let a pool stand in for ``pyopencl.tools.MemoryPool``."""

from __future__ import annotations

from typing import SupportsIndex

import pyopencl as cl

from ..engine import Engine, lent_buffer
from ..pressure.shortages import trim
from ..sizes import parse_size
from .lending import LentBuffer


class MemoryPoolStandIn:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __call__(self, nbytes: SupportsIndex | str) -> cl.Buffer:
        """Lend a real ``pyopencl.Buffer``, which returns when it is dropped or released."""
        if type(nbytes) is not int or nbytes < 0:
            nbytes = parse_size(nbytes, "nbytes")
        return lent_buffer(LentBuffer, self._engine.lend(nbytes))

    def allocate(self, size: SupportsIndex) -> cl.Buffer:
        """The same as ``pool(size)``."""
        return self(size)

    def free_held(self) -> None:
        """The same as ``trim()``."""
        trim(self._engine, 0)

    def stop_holding(self) -> None:
        """Trim, and from now on give each returned block back to the driver."""
        self._engine.state.stop_holding()
        self.free_held()

    @property
    def held_blocks(self) -> int:
        """The number of free blocks that are kept for reuse."""
        self._engine.refresh()
        return self._engine.state.count_held_blocks()

    @property
    def active_blocks(self) -> int:
        """The number of blocks that have an owner."""
        self._engine.refresh()
        return self._engine.state.cache.owned_blocks

    @property
    def managed_bytes(self) -> int:
        """The same as ``stats().reserved_bytes``."""
        return self._engine.stats().reserved_bytes

    @property
    def active_bytes(self) -> int:
        """The same as ``stats().requested_bytes``."""
        return self._engine.stats().requested_bytes
