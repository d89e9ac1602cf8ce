"""Programs whose results are wrong unless clmem keeps its promises on this driver."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..errors import ReleasedError
from ..memory.buffer import Buffer
from ..pool import Pool
from ..shipped import kernel_path

COUNT = 1 << 18
NBYTES = 4 * COUNT
# Time for a command to overtake one that is held back, if nothing stops it.
_OVERTAKING_SECONDS = 0.1

Values = NDArray[np.int32]


class BrokenPromiseError(Exception):
    pass


def ramp(count: int = COUNT) -> Values:
    return np.arange(count, dtype=np.int32)


def _require(is_kept: bool, problem: str) -> None:
    if not is_kept:
        raise BrokenPromiseError(problem)


def _expect(found: NDArray[Any], expected: NDArray[Any], subject: str) -> None:
    wrong = np.count_nonzero(found != expected)
    _require(not wrong, f"{subject}: {wrong:,} of {found.size:,} values are wrong")


@contextlib.contextmanager
def _held_back(*queues: cl.CommandQueue) -> Iterator[list[cl.Event]]:
    """Give a wait list that holds commands back until the others on `queues` have had time."""
    gate = cl.UserEvent(queues[0].context)
    try:
        yield [gate]
        for queue in queues:
            queue.flush()
        time.sleep(_OVERTAKING_SECONDS)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)


def copy_from_released(pool: Pool, other: cl.CommandQueue, values: Values) -> Values:
    """Return a copy that was held back while its source was released and that size overwritten."""
    source, target = pool.upload(values), pool.empty(values.shape, values.dtype, queue=other)
    with _held_back(pool.queue) as gates:
        target.copy_from(source, wait_for=gates)
        source.release()
        with pool.empty(values.shape, values.dtype) as newcomer:
            newcomer.fill(-1)
    with target:
        return target.read()


def reuse_across_queues() -> None:
    # The limit leaves no choice but to reuse a block that is still needed.
    with Pool(limit=2 * NBYTES, check=False) as pool:
        queues = [pool.queue, cl.CommandQueue(pool.context)]
        unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        if pool.device.queue_properties & unordered:
            queues.append(cl.CommandQueue(pool.context, properties=unordered))
        add = pool.build(kernel_path("selftest")).add
        for other in queues[1:]:
            _expect(copy_from_released(pool, other, ramp()), ramp(), "a copy of a released buffer")
        with pool.zeros(COUNT, np.int32) as buffer:
            add(COUNT, buffer, 1)
            pool.finish()  # Some drivers compile at the first launch.
            with _held_back(*queues) as gates:
                buffer.fill(5, wait_for=gates)
                for queue in queues[::-1] * 10:
                    add(COUNT, buffer, 1, queue=queue)
            _expect(buffer.read(), np.array(5 + 10 * len(queues)), "kernels on several queues")
        with contextlib.suppress(ReleasedError):
            buffer.read()
            _require(False, "a released buffer could be read")


def views_and_copies() -> None:
    with Pool(check=False) as pool, Pool(pool.queue, check=False) as second:
        add_from = pool.build(kernel_path("selftest")).add_from
        other = cl.CommandQueue(pool.context)
        expected = ramp(128 * 256).reshape(128, 256)
        grid = pool.upload(expected)
        # 64 elements each: aligned, not aligned, at the very end, a tile, a column, and backwards.
        views = np.s_[64, :64], np.s_[3, 1:65], np.s_[-1, -64:], np.s_[-8:, -8:], np.s_[64:, 5]
        for index in (*views, np.s_[::-16, 30:6:-3]):
            view, shape = grid[index], expected[index].shape
            _expect(view.read(), expected[index], f"a read of the view {index}")
            values = -ramp(64).reshape(shape)
            view.write(values)
            add_from(64, pool.upload(values), view)
            expected[index] = 2 * values
            _expect(grid.read(), expected, f"a write and a kernel on the view {index}")
        with _held_back(other) as gates:
            grid[::2, 1::2].fill(7, wait_for=gates)
            grid[1:].copy_from(grid[:-1], queue=other)
            copy = second.empty((128, 100), np.int32, queue=other)
            copy.copy_from(grid[:, 100:200])
        expected[::2, 1::2] = 7
        expected[1:] = expected[:-1]
        _expect(grid.read(), expected, "a copy between views that overlap")
        _expect(copy.read(), expected[:, 100:200], "a copy to another pool")


def pinned_transfers() -> None:
    with Pool(check=False) as pool:
        for count in (100, COUNT // 8, 8 * COUNT + 3):
            for array in (np.empty(count, np.int32), pool.host.empty(count, np.int32)):
                array[:] = ramp(count)
                with pool.upload(array) as buffer:
                    array[:] = -1
                    _expect(buffer.read(), ramp(count), "an upload whose array was then changed")
                    buffer.read(array)
                    _expect(array, ramp(count), "a read into an array")
        del array
        other, buffer = cl.CommandQueue(pool.context), pool.zeros(COUNT, np.int32)
        source, result = pool.host.empty(COUNT, np.int32), pool.host.zeros(COUNT, np.int32)
        source[:] = ramp()
        with _held_back(other) as gates:
            buffer.write_async(source, wait_for=gates)
            read = buffer.read_async(result, queue=other)
            del source
            pool.host.empty(COUNT, np.int32).fill(-1)
        read.wait()
        _expect(result, ramp(), "a transfer whose pinned array was dropped")
        chunks = [ramp() + number for number in range(12)]
        for chunk, back in zip(chunks, pool.map(Buffer.copy, chunks), strict=True):
            _expect(back, chunk, "a stream's round")


def spilling() -> None:
    with Pool(limit=4 * NBYTES, spill=True, check=False) as pool:
        add_from = pool.build(kernel_path("selftest")).add_from
        queues = pool.queue, cl.CommandQueue(pool.context)
        expected = [ramp() + number for number in range(12)]
        buffers = [pool.upload(values) for values in expected]
        for turn in range(3 * len(buffers)):
            source, target = (turn * 5 + 1) % len(buffers), turn % len(buffers)
            add_from(COUNT, buffers[source], buffers[target], queue=queues[turn % 2])
            expected[target] += expected[source]
        for buffer, values in zip(buffers, expected, strict=True):
            _expect(buffer.read(), values, "a buffer that went to the host and back")
        peak = pool.stats().peak_reserved_bytes
        _require(peak <= pool.limit, f"{peak:,} bytes were reserved, over {pool.limit:,}")


def threads() -> None:
    count, rounds = 6, 40
    with Pool(limit=3 * count * NBYTES, timeout=None, check=False) as pool:
        program, total = pool.build(kernel_path("selftest")), pool.zeros(COUNT, np.int32)

        def work(number: int) -> None:
            queue = cl.CommandQueue(pool.context) if number % 2 else pool.queue
            for _ in range(rounds):
                with pool.upload(ramp(), queue=queue) as buffer:
                    program.add(COUNT, buffer, number)
                    program.add_from(COUNT, buffer, total, queue=queue)
                    _expect(buffer.read(), ramp() + number, "a thread's own buffer")

        with ThreadPoolExecutor(count) as executor:
            list(executor.map(work, range(count)))
        _expect(total.read(), rounds * (count * ramp() + sum(range(count))), "a shared buffer")
