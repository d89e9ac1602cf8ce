"""Shows a tracked buffer to other libraries as a pyopencl array, for the length of a block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pyopencl as cl
from pyopencl.array import Array

from ..engine import Engine, Handle, indexed, lent_buffer, require_alive, temporary_for
from ..errors import ResizedError
from .lending import LentBuffer
from .stand_in import MemoryPoolStandIn


@contextlib.contextmanager
def borrow(engine: Engine, buffer: Handle, queue: cl.CommandQueue | None) -> Iterator[Array]:
    require_alive(buffer)
    shape, dtype, allocator = buffer.shape, buffer.dtype, MemoryPoolStandIn(engine)
    queue = buffer.queue if queue is None else queue
    engine.state.add_queue(queue)
    if not buffer.nbytes:
        yield Array(queue, shape, dtype, allocator=allocator)
        return
    if buffer._is_strided:
        # pyopencl's arithmetic refuses gaps, and other libraries' kernels may not notice them.
        # The caller may end its own view before the block ends.
        view = indexed(Handle, buffer, ...)
        with view, temporary_for(view, queue) as packed:
            # Not check mode's copy: the borrower may be the first to write.
            Engine.copy(engine, packed, view, queue, None)
            try:
                with borrow(engine, packed, queue) as array:
                    yield array
            finally:
                if view._is_alive:
                    engine.copy(view, packed, queue, None)
        return
    events: list[cl.Event] = []
    loan = engine.borrow(buffer, queue)
    try:
        if buffer.shape != shape:
            raise ResizedError(ResizedError.TEXT)
        data, offset = lent_buffer(LentBuffer, loan), buffer._offset
        yield Array(
            queue, shape, dtype, allocator=allocator, data=data, offset=offset, events=events
        )
    finally:
        engine.end_borrow(loan, queue, events)
