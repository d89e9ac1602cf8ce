"""Real pyopencl buffers on pooled memory, for code that knows nothing of clmem."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, SupportsIndex

import pyopencl as cl
import pyopencl.array

from . import driver, process
from .blocks import NO_BLOCK, Lease
from .errors import ArgumentError, ReleasedError
from .sizes import parse_size
from .timeline import Timeline

if TYPE_CHECKING:
    from .buffer import Buffer
    from .pool import Pool
    from .stand_in import MemoryPoolStandIn

_wrapper_of: Any = cl.Buffer.from_int_ptr


class Loan:
    """The owner of a lent block. It rides on the buffer and on each of its sub-regions."""

    __slots__ = ("__weakref__", "lease", "pool")
    lease: Lease
    pool: MemoryPoolStandIn


class LentBuffer(cl.Buffer):
    """A ``pyopencl.Buffer`` that returns to its pool when it is dropped or released."""

    # Empty, so that a plain wrapper can become one of these. The base has a __dict__.
    __slots__ = ()
    _loan: Loan
    _size: int

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._size

    def get_info(self, param: Any, /) -> object:
        return self._size if param == cl.mem_info.SIZE else super().get_info(param)

    def release(self) -> None:
        # The loan outlives the driver call, so the block cannot be evicted in between.
        if (loan := self.__dict__.pop("_loan", None)) is not None and not process.is_forked():
            super().release()
        del loan

    def get_sub_region(self, origin: int, size: int, flags: int = 0) -> cl.Buffer:
        loan = loan_of(self, "This lent buffer")
        if not 0 <= origin <= origin + size <= self._size:
            raise ArgumentError(
                f"A sub-region of {size} bytes at {origin} leaves the buffer of {self._size}."
            )
        with loan.pool._core.enter():
            block = loan.lease.block
            block.drop_unused_regions()
            region = super().get_sub_region(origin, size, flags)
            if block is not NO_BLOCK:
                block.regions += (region,)
                block.quick_bytes = 0
        return _as_lent(region, loan, size)

    def __getitem__(self, span: slice, /) -> cl.Buffer:
        start, stop, step = span.indices(self._size) if isinstance(span, slice) else (0, 0, 0)
        if step != 1 or stop <= start:
            raise ArgumentError(f"A buffer takes a non-empty slice with no step, not {span!r}.")
        return self.get_sub_region(start, stop - start)


def loan_of(buffer: LentBuffer, subject: str) -> Loan:
    try:
        return buffer._loan
    except AttributeError:
        raise ReleasedError(f"{subject} was released. Use it before release().") from None


def _as_lent(memory: Any, loan: Loan, nbytes: int) -> LentBuffer:
    """Return a new wrapper of `memory` that carries `loan`."""
    if memory is None:  # Another thread has just closed the pool.
        loan.pool._core.check_open()
    try:
        lent: LentBuffer = _wrapper_of(memory.int_ptr)
    except cl.Error as error:
        raise driver.translate(error) from error
    lent.__class__ = LentBuffer
    lent.__dict__ = {"_loan": loan, "_size": nbytes}
    return lent


def lend(pool: MemoryPoolStandIn, nbytes: SupportsIndex | str) -> cl.Buffer:
    """Lend a real ``pyopencl.Buffer``, which returns when it is dropped or released."""
    if type(nbytes) is not int or nbytes < 0:
        nbytes = parse_size(nbytes, "nbytes")
    core = pool._core
    if core.checker is not None:
        core.checker.review()
    loan = Loan()
    loan.pool = pool
    loan.lease = lease = core.allocator.lease(loan, nbytes, core.queues.main, True)
    if core.checker is not None:
        core.checker.prepare_lent(lease)
    return _as_lent(lease.block.memory, loan, nbytes)


@contextlib.contextmanager
def borrow(buffer: Buffer, queue: cl.CommandQueue | None) -> Iterator[pyopencl.array.Array]:
    pool, core, layout = buffer._pool, buffer._core, buffer._layout
    buffer._block()
    timeline = buffer._timeline_for(queue)
    queue = buffer.queue if queue is None else queue
    if not layout.nbytes:
        yield pyopencl.array.Array(queue, layout.shape, layout.dtype, allocator=pool)
        return
    loan = Loan()
    loan.pool = pool
    loan.lease = lease = core.perform(layout.nbytes, _begin_borrow, buffer, loan, timeline)
    events: list[cl.Event] = []
    try:
        data = _as_lent(lease.block.memory, loan, lease.block.nbytes)
        yield pyopencl.array.Array(
            queue,
            layout.shape,
            layout.dtype,
            allocator=pool,
            data=data,
            offset=buffer._position(),
            events=events,
        )
    finally:
        # They may be on other queues. A failed one makes `gates` raise, as it should.
        gates = [] if core.is_closed else core.queues.gates(events, "borrow()")
        core.perform(0, _end_borrow, pool, lease, timeline, gates)


def _begin_borrow(buffer: Buffer, loan: Loan, timeline: Timeline) -> Lease:
    core, block = buffer._core, buffer._block()
    if core.checker is not None:
        core.checker.drop_front_guard(block, timeline)
    core.tracker.enqueue(timeline, (), (block,), driver.barrier)
    lease = Lease(loan, core.inbox.append)
    lease.block = block
    block.lent = core.returns.has_lent = True
    block.quick_bytes = 0
    block.loans += (lease,)
    return lease


def _end_borrow(pool: Pool, lease: Lease, timeline: Timeline, gates: list[cl.Event]) -> bool:
    block, tracker = lease.block, pool._core.tracker
    if block is not NO_BLOCK and not block.failure:
        # The first marker covers the borrower's commands, and the second makes them a write.
        tracker.fence(timeline, (block,))
        tracker.enqueue(timeline, (), (block,), driver.marker, (), gates)
        if checker := pool._core.checker:
            checker.inspect_lent(block, timeline, "A borrowed buffer")
    return True
