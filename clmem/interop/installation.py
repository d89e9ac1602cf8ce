"""`install`, which makes clmem the allocator of code that knows nothing of it."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from ..engine import ArrayConstructor, Patches, PatchUser, watch_pyopencl
from ..errors import ArgumentError
from ..pool import Pool
from ..private import MAKE_IMAGE
from .allocators import serve_allocators
from .plain import serve_buffers
from .pools import Pools
from .tally import IMAGES, left_to_driver


class _Shared:
    """The pools and the changes to pyopencl, which nested installations share."""

    def __init__(self) -> None:
        self.pools, self.for_arrays, self.for_buffers = Pools(), Patches(), Patches()
        self.for_arrays.replace_function(cl.Context.__init__, self._init_context)
        self.for_arrays.replace_function(MAKE_IMAGE, _init_image)
        pools, original = self.pools, Array.__init__
        init = ArrayConstructor(self.for_arrays, original, pools.engines, pools.pool_for)
        self.for_arrays.replace_attribute(
            Array, "__init__", functools.update_wrapper(init, original)
        )
        serve_buffers(self.for_buffers, pools)
        serve_allocators(self.for_buffers, pools)

    def _init_context(self, init: Any, context: cl.Context, *args: Any, **kwargs: Any) -> None:
        init(context, *args, **kwargs)
        self.pools.note_context(context)


def _init_image(init: Any, image: cl.Image, *args: Any, **kwargs: Any) -> None:
    init(image, *args, **kwargs)
    if image.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) is None:
        left_to_driver.add(IMAGES, image.size)


# Guards `_newest`.
_lock = threading.RLock()
_newest: weakref.ref[_Shared] | None = None


class Installation(PatchUser):
    """An active `install`. A context manager that uninstalls it."""

    def _begin(self, all_buffers: bool) -> None:
        global _newest
        with _lock:
            shared = None if _newest is None else _newest()
            if shared is None or not shared.for_arrays.users:
                shared = _Shared()
                _newest = weakref.ref(shared)
            self._pools = shared.pools
            self._use(shared.for_arrays, *[shared.for_buffers] * all_buffers)

    @property
    def pools(self) -> list[Pool]:
        """One pool for each context in which memory has been served, if it is still in use."""
        return self._pools.all()


def install(*, all_buffers: bool = False) -> Installation:
    """Make clmem the default allocator of ``pyopencl.array``, on every queue.

    With `all_buffers`, it also serves ``pyopencl.Buffer(...)`` and pyopencl's own allocators.
    """
    if not isinstance(all_buffers, bool):
        raise ArgumentError(f"all_buffers must be True or False, not {all_buffers!r}.")
    watch_pyopencl()
    installation = Installation()
    try:
        installation._begin(all_buffers)
    except BaseException:
        installation.uninstall()
        raise
    return installation
