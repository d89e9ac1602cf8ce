"""Chooses the live blocks to move, when nothing else makes room under the limit."""

cimport cython
from libc.stdint cimport int64_t

from .cache cimport Cache
from .operations cimport Operation
from .ordering cimport DeviceBlock
from .queues cimport Command, Queue
from .spilling cimport is_ready_to_move, least_capacity, refit, spill_blocks
from .state cimport PoolState
from .system cimport is_finalizing

cdef enum:
    # Once a pool has spilled, it saves the blocks for this many more requests ahead of time, so
    # that those copies overlap with the ones back to the device.
    REQUESTS_AHEAD = 2
    # But only among the least recently used one part in this many of the limit.
    LIMIT_PER_SAVED = 4


cdef bint is_movable(PoolState state, DeviceBlock block) except -1:
    """Return whether the block can move, now or once the commands in flight have ended."""
    # Other code holds the memory of a lent block, so only clmem's own handles can follow a move.
    return block.owners and block.capacity and (
        not block.is_lent or state.returns.watch.is_ending(block)
    )


cdef int64_t slack_of(PoolState state, DeviceBlock block) except -1:
    return block.capacity - least_capacity(block) if is_movable(state, block) else 0


@cython.final
@cython.no_gc
cdef class Plan:
    """Blocks to refit or to spill. With none, the room is there and has only to be taken."""

    cdef PoolState state
    cdef list blocks, next_blocks
    cdef bint is_refit
    # False while it has to wait for commands.
    cdef readonly bint is_ready

    def carry_out(self):
        """Move those of the blocks that are out of use."""
        if not self.is_refit:
            spill_blocks(self.state, self.blocks, self.next_blocks)
            return
        for block in self.blocks:
            refit(self.state, block)


cdef Plan new_plan(PoolState state, list blocks, bint is_refit):
    cdef Plan plan = Plan.__new__(Plan)
    plan.state, plan.blocks, plan.next_blocks, plan.is_refit = state, blocks, [], is_refit
    plan.is_ready = all([is_ready_to_move(state, block) for block in blocks])
    return plan


@cython.final
@cython.no_gc
cdef class Planner:
    """One for each pool. Its private methods need the lock."""

    # The blocks that had spare capacity when they were last sorted, the best to refit last. Near
    # the limit every request refits a few, and to sort for each would take quadratic time.
    cdef list wasteful
    # Each queue's next command, when a request last gave up waiting for them and spilled instead.
    cdef list overdue

    def __cinit__(self):
        self.wasteful, self.overdue = [], []

    def stuck_bytes(self, PoolState state not None):
        """Return the pending bytes that requests have given up waiting for."""
        if not self.overdue:
            return 0
        state.lock.acquire()
        try:
            return self._stuck_bytes(state)
        finally:
            state.unlock()

    def plan(
        self, PoolState state not None, int64_t nbytes, Operation operation, bint is_refused,
        bint has_waited,
    ):
        """Return how to make room for `nbytes`, or None if no move would.

        They are for `operation`, if that is given, whose own blocks must stay. `is_refused` means
        that the driver is out of memory, whatever the limit says. With `has_waited`, spilling is
        chosen over waiting any longer for commands.
        """
        state.lock.acquire()
        try:
            state.catch_up()
            if is_refused:
                return plan_for_driver(state, nbytes, operation)
            if not state.spills:
                return self._refit(state, nbytes)
            return self._refit_or_spill(state, nbytes, operation, has_waited)
        finally:
            state.unlock()

    cdef Plan _refit_or_spill(
        self, PoolState state, int64_t nbytes, Operation operation, bint has_waited
    ):
        cdef Cache cache = state.cache
        cdef set own = set() if operation is None else operation.blocks()
        cdef int64_t excess = cache.live + nbytes - cache.limit
        cdef int64_t stuck = self._stuck_bytes(state)
        cdef Plan refitting, spilling
        if excess <= 0:
            if is_finalizing() and state.inventory.discarded_bytes:  # They will never be released.
                return None
            if has_waited and excess + stuck <= 0 < excess + cache.pending():
                self._give_up_waiting(state)
                stuck = cache.pending()
            spilling = plan_spill(state, excess + stuck, own, 0) if excess + stuck > 0 else None
            if spilling is None:
                spilling = new_plan(state, [], False)
                spilling.is_ready = not cache.pending()
            return spilling
        if cache.requested + cache.spilled + (nbytes if operation is None else 0) <= cache.limit:
            # Only rounding is in the way.
            refitting = self._refit(state, nbytes)
            if refitting is not None and (refitting.is_ready or not (has_waited or self.overdue)):
                return refitting
            if refitting is not None and not self.overdue:
                self._give_up_waiting(state)
        spilling = plan_spill(state, excess, own, sum([slack_of(state, block) for block in own]))
        return self._refit(state, nbytes) if spilling is None else spilling

    cdef _give_up_waiting(self, PoolState state):
        self.overdue = [(<Queue>q).first for q in state.tracker.queues if (<Queue>q).count]

    cdef int64_t _stuck_bytes(self, PoolState state) except -1:
        self.overdue = [command for command in self.overdue if (<Command>command).event != NULL]
        if not self.overdue:
            return 0
        return state.allocator.bytes_held_back({(<Command>each).queue for each in self.overdue})

    cdef Plan _refit(self, PoolState state, int64_t nbytes):
        cdef Cache cache = state.cache
        cdef int64_t excess = cache.live + nbytes - cache.limit
        if excess <= 0 or cache.requested + nbytes > cache.limit:
            return None
        cdef Plan plan = self._most_wasteful(state, excess)
        if plan is None or not plan.is_ready:
            self.wasteful = [entry[-1] for entry in sorted([
                (is_ready_to_move(state, block), slack_of(state, block), -number, block)
                for number, block in enumerate(state.inventory.blocks) if slack_of(state, block)
            ])]
            plan = self._most_wasteful(state, excess)
        return plan

    cdef Plan _most_wasteful(self, PoolState state, int64_t excess):
        cdef list chosen = []
        while self.wasteful and not slack_of(state, self.wasteful[-1]):
            self.wasteful.pop()
        for block in reversed(self.wasteful):
            if slack_of(state, block):
                chosen.append(block)
                excess -= slack_of(state, block)
                if excess <= 0:
                    return new_plan(state, chosen, True)
        return None


cdef Plan plan_for_driver(PoolState state, int64_t nbytes, Operation operation):
    cdef DeviceBlock block
    # A driver that allocates at the first command has yet to find memory for these.
    cdef list unused = [] if operation is None else [
        block for block in state.inventory.blocks
        if slack_of(state, block) and is_ready_to_move(state, block)
        and not block.is_written and block.notes is None
    ]
    if unused or not state.spills:
        return new_plan(state, unused, True) if unused else None
    # The driver does not say how much is missing, so any amount may do.
    return plan_spill(state, nbytes, set() if operation is None else operation.blocks(), nbytes)


cdef Plan plan_spill(PoolState state, int64_t excess, set own, int64_t may_lack):
    """Choose blocks of `excess` bytes, or all there are if that lacks no more than `may_lack`."""
    cdef list chosen = [], busy = [], next_blocks = []
    cdef int64_t found = 0, reach = excess
    cdef DeviceBlock block
    if state.cache.spilled:
        reach = min((1 + REQUESTS_AHEAD) * excess, state.cache.limit // LIMIT_PER_SAVED)
    for block in state.inventory.by_use:
        if found >= excess and found + block.capacity > reach:
            break
        if block in own or not is_movable(state, block):
            continue
        if is_ready_to_move(state, block):
            (chosen if found < excess else next_blocks).append(block)
            found += block.capacity
        elif found < excess:
            busy.append(block)
        else:
            break
    for block in busy:
        if found < excess:
            chosen.append(block)
            found += block.capacity
    if not chosen or found + may_lack < excess:
        return None
    for block in chosen:
        block.set_claimed(True)
    cdef Plan plan = new_plan(state, chosen, False)
    plan.next_blocks = next_blocks
    return plan
