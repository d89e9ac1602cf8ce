"""``pool.host``: NumPy arrays in pinned memory."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .copier import bytes_of
from .errors import OutOfMemoryError
from .layout import Layout, Shape, as_array, layout_of
from .parcels import Owner
from .pressure import Hook, Hooks, Shortage, climb, out_of_memory, sheds_frames
from .sizes import format_size, parse_size
from .stats import Stats
from .waiting import poll

if TYPE_CHECKING:
    from .core import Core


def physical_memory() -> int:
    if sys.platform == "win32":
        kibibytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kibibytes))
        return kibibytes.value * 1024
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def array_of(owner: Owner, layout: Layout) -> NDArray[Any]:
    return np.ndarray(layout.shape, layout.dtype, np.asarray(owner))


class HostPool:
    """Plain NumPy arrays in pinned memory, which a GPU copies at the speed of the bus.

    The memory returns when the last view is gone and no transfer uses it. Arrays are valid in
    any pool's transfers, and stay valid after the pool closes.
    """

    def __init__(self, core: Core, tether: object) -> None:
        self._core = core
        # The pool stays open for as long as this is held.
        self._tether = tether
        self._hooks = Hooks()

    def empty(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """Return an array that may hold old data."""
        core = self._core
        layout = layout_of(shape, dtype)
        if not layout.nbytes:
            core.check_open()
            return np.empty(layout.shape, layout.dtype)
        owner = core.heap.allocate(layout.nbytes, insist=True)
        if owner is None:
            shortage = _HostShortage(self, layout.nbytes)
            if layout.nbytes > core.heap.largest:
                raise shortage.error()
            owner = climb(shortage, self._hooks, core.timeout)
        if core.checker:
            core.checker.poison_host(owner.parcel.memory)
        return array_of(owner, layout)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """Return an array of zero bytes."""
        array = self.empty(shape, dtype)
        if array.nbytes:
            bytes_of(array).fill(0)
        return array

    @sheds_frames
    def copy(self, array: ArrayLike) -> NDArray[Any]:
        """Return a pinned, C-ordered copy of `array`."""
        source = as_array(array, "host.copy()")
        result = self.empty(source.shape, source.dtype)
        self._core.copier.assign(result, source)
        return result

    def stats(self) -> Stats:
        """Return the statistics of the pinned memory."""
        core = self._core
        if core.is_interrupted():  # A finalizer asks, and gets the books as they stand.
            return core.heap.stats()
        core.heap.refresh()
        return core.locked(core.heap.stats)

    def trim(self, keep: int | str = 0) -> None:
        """Unpin empty chunks until at most `keep` free bytes remain. Busy ones follow later."""
        self._core.do_or_defer(self._core.heap.trim, parse_size(keep, "keep"))

    def on_pressure(self, hook: Callable[[int], object]) -> Hook:
        """Call ``hook(shortfall_bytes)`` when an array would not fit under `host_limit`."""
        self._core.check_open()
        return self._hooks.add(hook)


class _HostShortage(Shortage[Owner]):
    def __init__(self, host: HostPool, nbytes: int) -> None:
        self._host = host
        self._core = host._core
        self._heap = host._core.heap
        self._nbytes = nbytes

    def attempt(self) -> Owner | None:
        return self._heap.allocate(self._nbytes, insist=True)

    def stats(self) -> Stats:
        return self._host.stats()

    def settle(self) -> None:
        poll(lambda: not self.stats().pending_bytes, 0.01)

    def shortfall(self) -> int:
        stats = self.stats()
        beyond = stats.live_bytes + stats.pending_bytes + self._nbytes - self._heap.limit
        # If the bytes are there but scattered, only a free range of the whole size will do.
        return beyond if beyond > 0 else self._nbytes

    def is_worth_waiting(self) -> bool:
        self._core.locked(self._core.tracker.flush)
        self._heap.refresh(thorough=True)
        return self._core.locked(self._heap.pending_would_make_room, self._nbytes)

    def error(self) -> OutOfMemoryError:
        heap, nbytes = self._heap, self._nbytes
        headline = f"Cannot allocate {format_size(nbytes)} of pinned host memory."
        stats = self.stats()
        advice = "Drop pinned arrays sooner (on a GPU, read() returns them too)"
        advice += "" if heap.refusal else ", raise `host_limit`"
        if nbytes > heap.largest:
            headline += f" No pinned array can exceed {format_size(heap.largest)}."
        elif heap.refusal:
            headline += f" The driver said: {heap.refusal}"
        elif stats.live_bytes + nbytes <= heap.limit:
            headline += (
                " The free bytes are scattered among arrays, which keep their chunks pinned."
            )
        advice += ", or use ordinary NumPy arrays."
        return out_of_memory(headline, nbytes, heap.limit, stats, [], advice)
