"""Finds or makes the block for a request."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from .blocks import NO_BLOCK, Block, Lease, Shelf
from .driver import DriverShortageError
from .ordering import unfinished_uses
from .pressure import climb
from .shortages import BlockShortage, never_fits
from .sizes import size_class
from .timeline import Timeline

if TYPE_CHECKING:
    from .core import Core


class Request:
    """`least` may exceed `nbytes`, to leave room for growth. Images have a `kind` and `create`."""

    __slots__ = ("create", "kind", "least", "lent", "nbytes", "owner", "timeline")

    def __init__(self, owner: object, nbytes: int, timeline: Timeline, lent: bool = False) -> None:
        self.owner = owner
        self.nbytes = nbytes
        # A lent buffer is a real one even if empty, and drivers have none of size zero.
        self.least = nbytes or int(lent)
        self.timeline = timeline
        self.lent = lent
        self.kind: Hashable = None
        self.create: Callable[[], Any] | None = None


class Allocator:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._cache = core.cache
        self._returns = core.returns
        self._tracker = core.tracker
        self._inbox = core.inbox
        self._give_back = core.inbox.append

    def lease(self, owner: object, nbytes: int, timeline: Timeline, lent: bool = False) -> Lease:
        """Give `owner` a block of `nbytes`. The block comes back when `owner` is dropped."""
        inbox = self._inbox
        core = self._core
        # In a loop, the block released last is most often just what is asked for next. Passing
        # it on from the inbox leaves the books as they are.
        if inbox and core.is_plain and not self._tracker.gated:
            with core.enter():
                try:
                    while inbox:
                        # Others only append, so the index holds until this thread removes.
                        index = len(inbox) - 1
                        old = inbox[index]
                        block = old.block
                        if block is NO_BLOCK:
                            del inbox[index]
                        elif (
                            block.home is timeline
                            and block.origin is timeline.away
                            and block.quick_bytes == (-nbytes if lent else nbytes) != 0
                            and (not lent or self._can_lend_again(block))
                        ):
                            lease = Lease(owner, self._give_back)
                            old.block = NO_BLOCK
                            lease.block = block
                            block.lease = lease
                            del inbox[index]
                            self._cache.allocations += 1
                            return lease
                        else:
                            break
                except BaseException as error:
                    core.recover(error)
                    raise
        return self.serve(Request(owner, nbytes, timeline, lent))

    def _can_lend_again(self, block: Block) -> bool:
        returns = self._returns
        returns.unfenced[block] = None
        return returns.sole_timeline is not None and not returns.is_mapped(block)

    def serve(self, request: Request) -> Lease:
        core = self._core
        if request.nbytes > self._cache.largest:
            core.check_open()
            raise never_fits(core, request.nbytes)
        try:
            lease = core.locked(self._reuse, request)
            if lease is None:
                core.trimmer.make_room(request.least)
                lease = core.locked(self._reuse, request) or self.grow(request)
        except DriverShortageError:
            lease = None
        if lease is None:
            request.least = request.nbytes or 1
            lease = climb(BlockShortage(core, request), core.hooks(), core.timeout)
        return lease

    def grow(self, request: Request, *, exact: bool = False) -> Lease | None:
        """Serve the request from a new block, if the limit allows."""
        core = self._core
        while True:
            lease, again = core.locked(self._grow, request, exact)
            if not again:
                return lease

    def reuse_any(self, request: Request) -> Lease | None:
        """Serve the request from a free block, however busy: the device waits, not the host."""
        if lease := self._reuse(request):
            return lease
        self._returns.fence()
        most = max(size_class(request.least), self._cache.largest_fit(request.least))
        # A block behind a shut gate would hold this queue up too. It is taken only when no
        # memory that is on its way back by itself is left to wait for.
        stuck = self._tracker.held_back() - {request.timeline}
        shelves = [self._returns.lent_away]
        for timeline in (request.timeline, *self._tracker.timelines.values()):
            shelves += (timeline.ready, timeline.away)

        def is_moving(block: Block) -> bool:
            return stuck.isdisjoint(use.timeline for use in unfinished_uses(block))

        fits = [shelf.best_fit(request.least, most, request.kind, oldest=True) for shelf in shelves]
        blocks = sorted(filter(None, fits), key=is_moving, reverse=True)
        if not blocks:
            return None
        if not is_moving(blocks[0]):
            others = [
                b for shelf in (*shelves, self._returns.doomed) for b in shelf if is_moving(b)
            ]
            room = self._cache.limit - self._cache.live - self._cache.pending
            if room + sum(block.capacity for block in set(others)) >= request.least and others:
                return None
        return self._hand_out(blocks[0], request)

    def _reuse(self, request: Request) -> Lease | None:
        core, cache, returns = self._core, self._cache, self._returns
        if core.is_closed:
            core.check_open()
        if not request.least:
            cache.allocations += 1
            return self._new_lease(request.owner, Block(0))
        if self._inbox:
            returns.drain()
        if self._tracker.gated:
            # Learn of a failure before the failed command's blocks are passed on.
            self._tracker.retire_all()
        most = cache.largest_fit(request.least)
        block = self._free_block(request, most)
        if block is None and cache.pending:
            if returns.sole_timeline is None:
                returns.fence()
            self._tracker.retire_all()
            block = self._free_block(request, most) or self._busy_block(request, most)
        return None if block is None else self._hand_out(block, request)

    def _free_block(self, request: Request, most: int) -> Block | None:
        """Return the best fit among the blocks that would make nothing wait."""
        block = self._cache.idle.best_fit(request.least, most, request.kind)
        ready = request.timeline.ready
        if ready.count and (not request.lent or self._returns.sole_timeline):
            most = block.capacity if block else most
            block = ready.best_fit(request.least, most, request.kind) or block
        return block

    def _busy_block(self, request: Request, most: int) -> Block | None:
        # Only from what this queue's own requests have piled up, so that a stuck queue does not
        # pass its blocks on to the others.
        shelves: list[Shelf] = [request.timeline.away]
        if self._returns.has_lent:
            shelves.append(self._returns.lent_away)
        for shelf in shelves:
            block = shelf.best_fit(request.least, most, request.kind, oldest=True)
            if block and self._cache.is_piling_up(shelf, block):
                return block
        return None

    def _grow(self, request: Request, exact: bool) -> tuple[Lease | None, bool]:
        core, cache = self._core, self._cache
        core.check_open()
        capacity = request.least if exact or request.kind else cache.new_capacity(request.least)
        if cache.reserved - cache.idle.nbytes + capacity > cache.limit:
            capacity = request.least
            if cache.reserved - cache.idle.nbytes + capacity > cache.limit:
                return None, False
        core.trimmer.evict(cache.limit - capacity)
        if core.trash:
            # Evicted memory must really be gone first, and that happens outside the lock.
            return None, True
        memory = request.create() if request.create else self.create_memory(capacity)
        block = Block(capacity, memory, request.kind)
        cache.add(block)
        cache.idle.add(block)
        return self._hand_out(block, request), False

    def create_memory(self, capacity: int) -> cl.Buffer:
        checker = self._core.checker
        size = checker.padded(capacity) if checker else capacity
        return cl.Buffer(self._core.context, cl.mem_flags.READ_WRITE, size)

    def _hand_out(self, block: Block, request: Request) -> Lease | None:
        cache, returns, timeline = self._cache, self._returns, request.timeline
        if self._tracker.gated and self._tracker.is_failing(block):
            block.tainted = True
            returns.reshelve(block)
            return None
        if block.shelf is cache.idle:
            block.home = timeline if timeline.in_order else None
        elif request.lent and returns.sole_timeline is None:
            returns.hold_back(list(self._tracker.timelines.values()), [block])
        cache.hand_out(block, request.nbytes)
        block.origin, block.inherited = timeline.away, block.writer
        block.lent, block.notes = request.lent, None
        returns.has_lent |= request.lent
        fits_best = block.kind is None and block.capacity <= size_class(request.nbytes)
        quick_bytes = request.nbytes if fits_best and not block.tainted else 0
        block.quick_bytes = -quick_bytes if request.lent else quick_bytes
        lease = self._new_lease(request.owner, block)
        for recorder in self._core.recorders:
            recorder.allocated(block, request.nbytes, cache.reserved)
        return lease

    def _new_lease(self, owner: object, block: Block) -> Lease:
        lease = Lease(owner, self._give_back)
        lease.block = block
        block.lease = lease
        return lease
