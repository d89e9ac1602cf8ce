"""`install`, which makes clmem the allocator of code that knows nothing of it."""

from __future__ import annotations

import threading

import pyopencl as cl

from ..errors import ArgumentError
from ..pool import Pool, observers
from .aliases import follow_aliases
from .allocators import serve_allocators
from .arrays import serve_arrays
from .patches import Patches
from .plain import serve_buffers
from .pools import Pools
from .queues import watch_queues


class _Shared:
    """The pools and the changes to pyopencl, which nested installations share."""

    def __init__(self) -> None:
        self.pools = Pools()
        self.for_arrays = Patches(self._patch_for_arrays)
        self.for_buffers = Patches(self._patch_for_buffers)

    def _patch_for_arrays(self, patches: Patches) -> None:
        patches.observe(cl.Context, self.pools.note_context)
        watch_queues(patches, self.pools)
        follow_aliases(patches)
        serve_arrays(patches, self.pools)

    def _patch_for_buffers(self, patches: Patches) -> None:
        serve_buffers(patches, self.pools)
        serve_allocators(patches, self.pools)
        patches.observe(cl.UserEvent, self.pools.note_user_event)


# Guards `_shared`, and the patches in it.
_lock = threading.RLock()
_shared: _Shared | None = None


class Installation:
    """An active `install`. A context manager that uninstalls it."""

    def __init__(self, all_buffers: bool) -> None:
        global _shared
        with _lock:
            if _shared is None:
                _shared = _Shared()
                observers.append(_shared.pools.queues.add_all_to)
            self._pools = _shared.pools
            self._patches = [_shared.for_arrays]
            if all_buffers:
                self._patches.append(_shared.for_buffers)
            for patches in self._patches:
                patches.acquire()

    @property
    def pools(self) -> list[Pool]:
        """One pool for each context in which memory has been served, if it is still in use."""
        return self._pools.all()

    def uninstall(self) -> None:
        """Give new memory pyopencl's own allocation again. What exists stays valid."""
        global _shared
        with _lock:
            while self._patches:
                self._patches.pop().release()
            if _shared is not None and not _shared.for_arrays.is_active:
                observers.remove(_shared.pools.queues.add_all_to)
                _shared = None

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()


def install(*, all_buffers: bool = False) -> Installation:
    """Make clmem the default allocator of ``pyopencl.array``, on every queue.

    With `all_buffers`, it also serves ``pyopencl.Buffer(...)`` and pyopencl's own allocators.
    """
    if not isinstance(all_buffers, bool):
        raise ArgumentError(f"all_buffers must be True or False, not {all_buffers!r}.")
    return Installation(all_buffers)
