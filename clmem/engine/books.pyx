"""Questions about a whole pool, and orders to it. Each takes the lock if it needs it."""

from libc.stdint cimport int64_t

from .ordering cimport DeviceBlock
from .queues cimport Command, Queue
from .state cimport PoolState, states
from .system cimport wake_worker
from .waiting cimport wait


def live_engines():
    """Return the engine of every pool that anything still refers to."""
    engines = [(<PoolState>state).engine() for state in list(states)]
    return [engine for engine in engines if engine is not None]


def add_queue(PoolState state not None, queue):
    """Make a queue known, and return a key that is equal for all of its wrappers."""
    state.require_open()
    return <size_t>state.queue_for(queue).queue


def count_queues(PoolState state not None):
    return len(state.returns.known_queues)


def count_held_blocks(PoolState state not None):
    """Return how many free blocks are kept for reuse."""
    return len(state.inventory.blocks) - state.cache.owned_blocks - state.inventory.unwanted.count


def count_retired(PoolState state not None):
    """Return a number that grows for as long as the queues move."""
    return state.tracker.retired


def count_in_flight(PoolState state not None):
    return sum([(<Queue>queue).count for queue in list(state.tracker.queues)])


def seemingly_mapped_bytes(PoolState state not None):
    """Return the lent bytes that count as live, but may come free as commands end."""
    state.lock.acquire()
    try:
        return state.returns.watch.seemingly_mapped_bytes()
    finally:
        state.unlock()


def spill_traffic(PoolState state not None):
    """Return the bytes that were copied to the host to make room, and those copied back."""
    return state.inventory.copied_out, state.inventory.copied_back


def has_lent(PoolState state not None):
    return state.returns.has_lent


def holdings(PoolState state not None, bint at_peak=False):
    """Return each owned block's `holding`. Only a pool that tracks knows those of its peak."""
    cdef DeviceBlock block
    state.lock.acquire()
    try:
        state.returns.drain()
        owned = state.inventory.owned_blocks()
        if at_peak and state.tracks:
            return state.inventory.peak.holdings(owned)
        return [block.holding() for block in owned]
    finally:
        state.unlock()


def reset_peak(PoolState state not None):
    state.lock.acquire()
    try:
        state.catch_up()
        state.inventory.reset_peak()
        state.heap.reset_peak()
    finally:
        state.unlock()


def is_held_back(PoolState state not None):
    """Return whether a command waits for an unfinished event that a caller named."""
    state.lock.acquire()
    try:
        return bool(state.tracker.gated_queues())
    finally:
        state.unlock()


def have_ended(PoolState state not None, commands):
    commands = list(commands)
    state.lock.acquire()
    try:
        state.tracker.flush()
        for command in commands:
            if not state.tracker.retire_up_to(<Command?>command):
                return False
        return True
    finally:
        state.unlock()


def wait_for(PoolState state not None, Command command not None):
    wait(state, command)


def stands_still(PoolState state not None):
    """Return whether no command is running, as when all are behind one that clmem cannot see."""
    state.lock.acquire()
    try:
        state.tracker.retire_all()
        return not state.tracker.is_running(state.traits.held_status)
    finally:
        state.unlock()


def flush(PoolState state not None):
    state.lock.acquire()
    try:
        state.tracker.flush()
    finally:
        state.unlock()


def evict_all(PoolState state not None):
    state.lock.acquire()
    try:
        state.inventory.evict(0)
    finally:
        state.unlock()


def trim(PoolState state not None, keep):
    cdef int64_t kept = min(keep, state.cache.limit)
    state.lock.acquire()
    try:
        state.catch_up()
        state.inventory.trim(kept)
        wake_worker()
    finally:
        state.unlock()


def trim_pinned(PoolState state not None, keep):
    cdef int64_t kept = min(keep, state.heap.limit)
    state.refresh_pinned()
    state.lock.acquire()
    try:
        state.heap.trim(kept)
        wake_worker()
    finally:
        state.unlock()


def stop_holding(PoolState state not None):
    state.lock.acquire()
    try:
        state.inventory.stop_holding()
        wake_worker()
    finally:
        state.unlock()


def key_in_logs(PoolState state not None):
    return <size_t><void *>state.inventory


def attach_log(PoolState state not None, log):
    """Record to `log` from now on, beginning with the buffers that are live."""
    state.lock.acquire()
    try:
        state.returns.drain()
        state.inventory.attach(log)
    finally:
        state.unlock()


def detach_log(PoolState state not None, log):
    state.lock.acquire()
    try:
        state.returns.drain()
    finally:
        state.inventory.detach(log)
        state.unlock()
