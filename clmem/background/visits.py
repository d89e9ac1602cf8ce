"""What the worker does for one pool each time it wakes."""

from __future__ import annotations

from ..engine import PoolState
from ..errors import DeviceError


def visit(state: PoolState) -> bool:
    """Return whether any work is left for which the worker must come back by itself."""
    try:
        if not state.is_closed and state.engine() is None:
            state.close()
        # Oclgrind takes calls from one thread only, so there the user's own calls follow it.
        if not state.is_simulator:
            state.follow_device()
    except DeviceError:  # It will refuse the user's next call too, and say why.
        return True
    if state.free_if_done() or state.is_simulator:
        return False
    return bool(state.on_visit and state.on_visit(state)) or state.has_unfinished_work()


def needs_polling(state: PoolState) -> bool:
    """Return whether the worker follows commands that get no callback."""
    return not (state.uses_callbacks or state.is_simulator) and state.count_in_flight() > 0
