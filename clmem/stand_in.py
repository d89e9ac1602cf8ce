"""The part of a pool's face that lets it stand in for ``pyopencl.tools.MemoryPool``."""

from __future__ import annotations

from typing import SupportsIndex

import pyopencl as cl

from .core import Core
from .lending import lend


class MemoryPoolStandIn:
    _core: Core

    __call__ = lend

    def allocate(self, size: SupportsIndex) -> cl.Buffer:
        """The same as ``pool(size)``."""
        return lend(self, size)

    def free_held(self) -> None:
        """The same as ``trim()``."""
        self._core.do_or_defer(self._core.trimmer.trim, 0)

    def stop_holding(self) -> None:
        """Trim, and from now on give each returned block back to the driver."""
        self._core.do_or_defer(self._core.locked, self._core.stop_holding)
        self.free_held()

    @property
    def held_blocks(self) -> int:
        """The number of free blocks that are kept for reuse."""
        core = self._core
        core.refresh()
        with core.enter():
            return len(core.cache.blocks) - core.cache.owned_blocks - core.returns.doomed.count

    @property
    def active_blocks(self) -> int:
        """The number of blocks that have an owner."""
        self._core.refresh()
        return self._core.cache.owned_blocks

    @property
    def managed_bytes(self) -> int:
        """The same as ``stats().reserved_bytes``."""
        return self._core.stats().reserved_bytes

    @property
    def active_bytes(self) -> int:
        """The same as ``stats().requested_bytes``."""
        return self._core.stats().requested_bytes
