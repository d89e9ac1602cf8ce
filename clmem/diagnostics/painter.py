"""The half of check mode that poisons memory and paints guards around it.

Guards lie outside a block's capacity and off the books, so that a program meets the same limits
and statistics with checking on as with it off.
"""

from __future__ import annotations

import numpy as np

from ..engine import Engine, Handle, end_writing, view_of, whole_block
from ..memory.fill import fill
from .guards import POISON, Notes


def paint(engine: Engine, handle: Handle, notes: Notes, poison_from: int | None) -> None:
    """Paint a block's guards, and poison its contents from a byte on, unless that is None."""
    notes.begin_painting()
    handle._notes = notes
    # An idle block is painted at once and out of sight, so that it stays as idle as unchecked.
    whole, start, end = whole_block(handle, True)
    if notes.is_image:
        poison = np.frombuffer(POISON * whole.nbytes, whole.dtype).reshape(whole.shape)
        engine.transfer(whole, poison, None, None, True)
    else:
        if poison_from is not None:
            fill(engine, bytes_between(whole, start + poison_from, end), POISON, None, None)
        for first, last in ((0, start), (end, whole.nbytes)):
            if last > first:
                guard = bytes_between(whole, first, last)
                engine.transfer(guard, notes.guard(first, last), None, None, True)
    end_writing(whole)
    notes.end_painting()


def bytes_between(whole: Handle, first: int, last: int) -> Handle:
    return view_of(Handle, whole, first, last - first, np.uint8)
