"""What the worker does for one pool each time it wakes."""

from .state cimport PoolState

from ..errors import DeviceError


def visit(PoolState state not None):
    """Return whether any chore is left for which the worker must come back by itself."""
    try:
        if not state.is_closed and state.engine() is None:
            state.close()
        # Oclgrind takes calls from one thread only, so there the user's own calls do these.
        if not state.traits.is_simulator:
            follow_device(state)
    except DeviceError:  # It will refuse the user's next call too, and say why.
        return True
    if state.free_if_done() or state.traits.is_simulator:
        return False
    if state.expiry is not None and not state.inventory.blocks:
        state.on_empty()
    if state.expiry is not None and not state.returns.await_release():
        return True
    # PoCL 3 never calls back for a failed command.
    return state.tracker.is_busy() or state.heap.keep >= 0 or bool(
        state.returns.mapped and not state.inventory.is_holding
    )


def needs_polling(PoolState state not None):
    """Return whether the worker follows commands that get no callback."""
    if state.traits.uses_callbacks or state.traits.is_simulator:
        return False
    return state.tracker.is_busy()


cdef follow_device(PoolState state):
    state.lock.acquire()
    try:
        state.catch_up()
        state.allocator.evict_overdue()
        if state.expiry is not None:
            state.expiry.discard_expired(state.inventory)
        state.tracker.flush()
        if state.traits.uses_callbacks:
            state.tracker.arm_callbacks()
    finally:
        state.unlock()
