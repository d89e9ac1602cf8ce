"""The methods that let a pool stand in for ``pyopencl.tools.MemoryPool``."""

from __future__ import annotations

from ..engine import Engine
from ..pressure.shortages import trim


class MemoryPoolStandIn:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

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
