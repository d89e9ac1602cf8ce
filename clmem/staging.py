"""Uploads ordinary arrays through pinned memory, which a GPU reads several times as fast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from .completion import flush, wait
from .copier import PARALLEL_FROM, bytes_of
from .copies import copy, copy_array
from .layout import Layout
from .parcels import Role
from .timeline import Timeline

if TYPE_CHECKING:
    from .handle import Handle

# No more than this is staged at once, so that a huge array does not pin its own size.
_WINDOW = 64 << 20
# A loop that only writes is made to wait once about this much of its data is in flight.
MOST_IN_FLIGHT = 128 << 20


def send_staged(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    array: NDArray[Any],
    gates: Sequence[cl.Event],
) -> None:
    core = handle._core
    if layout.nbytes >= PARALLEL_FROM:
        source = bytes_of(np.ascontiguousarray(array))
        window = _WINDOW if handle._is_linear else layout.nbytes
        for start in range(0, layout.nbytes, window):
            _send_window(handle, layout, timeline, source[start : start + window], gates, start)
    elif owner := core.heap.allocate(layout.nbytes, role=Role.UPLOAD):
        # With no flush: the launch that follows would only have to pay for a second one.
        memory = np.ndarray(layout.shape, layout.dtype, owner.parcel.memory)
        core.copier.assign(memory, array)
        command = copy(handle, layout, timeline, True, memory, owner.parcel, gates)
        if core.heap.pending > MOST_IN_FLIGHT:
            wait(core, command)
    else:
        wait(core, copy_array(handle, layout, timeline, True, np.ascontiguousarray(array), gates))


def _send_window(
    handle: Handle,
    layout: Layout,
    timeline: Timeline,
    source: NDArray[np.uint8],
    gates: Sequence[cl.Event],
    at: int,
) -> None:
    """Send each piece as soon as it is staged, while the later ones are still being copied."""
    core = handle._core
    owner = core.heap.allocate(len(source), role=Role.UPLOAD)
    if owner is None:
        wait(core, copy_array(handle, layout, timeline, True, source, gates, at))
        return
    parcel = owner.parcel
    # The copy threads get views of the owner, so even after Ctrl-C the memory stays theirs.
    target = np.asarray(owner)[: len(source)]
    for piece in core.copier.copy(target, source, in_pieces=handle._is_linear):
        memory = parcel.memory[piece]
        command = copy(handle, layout, timeline, True, memory, parcel, gates, at + piece.start)
        flush(command)
    if core.heap.pending > MOST_IN_FLIGHT:
        wait(core, command)
