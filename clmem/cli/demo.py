"""Run a compute loop and a two-queue hazard, on clmem and on plain pyopencl."""

from __future__ import annotations

import argparse
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.tools import ImmediateAllocator, MemoryPool

from ..pool import Pool
from ..shipped import kernel_path
from ..units import format_size
from .hazard import show_hazard

_BATCHES, _LEVELS, _PASSES = 5, 8, 5
_MOST_POINTS = 400_000
_GROUP = 64

Points = NDArray[np.float32]
Indices = NDArray[np.int32]


@dataclass
class _Contender:
    name: str
    step: Callable[[Points, Indices, float], Points]
    # Peak reserved bytes, and driver allocations.
    usage: Callable[[], tuple[int, int]]
    seconds: float = 0.0
    wrong: int = 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo takes none."""


def _group_size(pool: Pool) -> int:
    # Left to choose, PoCL would compile the kernel again for nearly every size.
    return min(_GROUP, pool.device.max_work_group_size)


def _with_clmem(pool: Pool) -> _Contender:
    gather = pool.build(kernel_path("demo")).gather
    group = _group_size(pool)

    def step(points: Points, index: Indices, scale: float) -> Points:
        with pool.upload(points) as x, pool.upload(index) as i, pool.empty(x.shape, x.dtype) as y:
            gather(len(index), x, i, y, scale, local_size=group)
            return y.read()

    def usage() -> tuple[int, int]:
        return pool.stats().peak_reserved_bytes, pool.stats().driver_allocations

    return _Contender("clmem", step, usage)


def _with_pyopencl(pool: Pool, *, pooled: bool) -> _Contender:
    queue = pool.queue
    gather = cl.Kernel(pool.build(kernel_path("demo")).gather._signature.program, "gather")
    gather.set_scalar_arg_dtypes([None, None, None, np.float32])
    memory_pool = MemoryPool(ImmediateAllocator(queue))
    peak = allocations = 0

    def allocate(nbytes: int) -> Any:
        if pooled:
            return memory_pool.allocate(nbytes)
        return cl.Buffer(pool.context, cl.mem_flags.READ_WRITE, nbytes)

    def step(points: Points, index: Indices, scale: float) -> Points:
        nonlocal peak, allocations
        sizes = (points.nbytes, index.nbytes, points.nbytes)
        x, i, y = map(allocate, sizes)
        cl.enqueue_copy(queue, x, points)
        cl.enqueue_copy(queue, i, index)
        gather(queue, index.shape, (_group_size(pool),), x, i, y, scale)
        result = np.empty_like(points)
        cl.enqueue_copy(queue, result, y)
        peak = max(peak, memory_pool.managed_bytes, sum(sizes))
        blocks = memory_pool.held_blocks + memory_pool.active_blocks
        allocations = blocks if pooled else allocations + len(sizes)
        return result

    name = "pyopencl, MemoryPool" if pooled else "pyopencl, new buffers"
    return _Contender(name, step, lambda: (peak, allocations))


def _workload() -> Iterator[tuple[Points, Indices, float]]:
    random = np.random.default_rng(0)
    all_points = random.random((_MOST_POINTS, 4), np.float32)
    for _, level in itertools.product(range(_BATCHES), range(_LEVELS)):
        count = int(_MOST_POINTS * (level + 1) / _LEVELS * random.uniform(0.7, 1))
        count -= count % _GROUP
        index = random.integers(0, count, count, np.int32)
        for repeat in range(_PASSES):
            yield all_points[:count], index, 1.0 + repeat


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = f"[{'#' * (30 * done // total):<30}] {done}/{total}"
        print("\r" + (bar if done < total else " " * len(bar) + "\r"), end="", file=sys.stderr)
        sys.stderr.flush()


def main(args: argparse.Namespace) -> int:
    total = _BATCHES * _LEVELS * _PASSES
    with Pool() as pool:
        print(f"Device: {pool.device.name.strip()}\n")
        print(f"{total} rounds of upload, launch and read back, on float4 points of varying size:")
        # The first launch compiles, and nobody should be charged for that.
        _with_pyopencl(pool, pooled=False).step(*next(_workload()))
        contenders = [
            _with_clmem(pool),
            _with_pyopencl(pool, pooled=False),
            _with_pyopencl(pool, pooled=True),
        ]
        # The first in a round finds the caches cold and the driver's threads asleep.
        orders = itertools.cycle(itertools.permutations(contenders))
        for done, (points, index, scale) in enumerate(_workload(), 1):
            expected = points.take(index, axis=0) * np.float32(scale) + points
            for contender in next(orders):
                started = time.perf_counter()
                result = contender.step(points, index, scale)
                contender.seconds += time.perf_counter() - started
                # A device may fuse the multiplication and the addition, and so round differently.
                contender.wrong += not np.abs(result - expected).max() < 1e-5
            _show_progress(done, total)

        print(f"\n  {'':24}{'time':>9}{'peak memory':>14}{'driver allocations':>21}  against NumPy")
        for contender in contenders:
            peak, allocations = contender.usage()
            verdict = f"{contender.wrong} WRONG" if contender.wrong else "all correct"
            print(
                f"  {contender.name:24}{contender.seconds:7.2f} s{format_size(peak):>14}"
                f"{allocations:21}  {verdict}"
            )
        if pinned := pool.host.stats().peak_reserved_bytes:
            print(f"  clmem also pinned {format_size(pinned)} of host memory for its transfers.")
        is_safe = show_hazard(pool)
    return 0 if is_safe and not contenders[0].wrong else 1
