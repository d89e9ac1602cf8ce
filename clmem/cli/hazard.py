"""The demo's second half: a buffer is released and reused while another queue still needs it."""

from __future__ import annotations

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from ..pool import Pool, engine_of
from ..selftest.promises import COUNT, Values, copy_from_released, ramp

_COMPLETE = cl.command_execution_status.COMPLETE


def _with_memory_pool(pool: Pool, other: cl.CommandQueue, values: Values) -> Values:
    queue, gate = pool.queue, cl.UserEvent(pool.context)
    memory_pool = MemoryPool(ImmediateAllocator(queue))
    source, target = memory_pool.allocate(values.nbytes), memory_pool.allocate(values.nbytes)
    cl.enqueue_copy(queue, source, values)  # type: ignore[call-overload]
    try:
        cl.enqueue_copy(other, target, source, wait_for=[gate])  # type: ignore[call-overload]
        source.release()
        newcomer = memory_pool.allocate(values.nbytes)
        cl.enqueue_copy(queue, newcomer, np.full_like(values, -1))  # type: ignore[call-overload]
    finally:
        gate.set_status(_COMPLETE)
    result = np.empty_like(values)
    cl.enqueue_copy(other, result, target)  # type: ignore[call-overload]
    return result


def show_hazard(pool: Pool) -> bool:
    """Print what each pool made of the case, and return whether clmem got it right."""
    if engine_of(pool).traits.is_simulator:
        print("\nThe two-queue case is left out: Oclgrind hangs on a command that is held back.")
        return True
    print("\nA copy is held back on a second queue. Its source is released, and that size")
    print("is allocated and overwritten on the first queue. Then the copy runs:\n")
    other = cl.CommandQueue(pool.context, pool.device)
    values = ramp()
    wrong = 0
    for name, case in (("pyopencl, MemoryPool", _with_memory_pool), ("clmem", copy_from_released)):
        wrong = int(np.count_nonzero(case(pool, other, values) != values))
        outcome = f"CORRUPTED, {wrong:,} of {COUNT:,} values wrong" if wrong else "correct"
        print(f"  {name:24}{outcome}")
    return not wrong
