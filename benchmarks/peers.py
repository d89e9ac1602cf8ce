"""What clmem is compared with: plain pyopencl, written as a careful user would write it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
from harness import PEER
from numpy.typing import NDArray
from pyopencl.tools import ImmediateAllocator, MemoryPool

SOURCE = """
kernel void scale(global const float *x, global float *y, float factor) {
    y[get_global_id(0)] = x[get_global_id(0)] * factor;
}
"""
FACTOR = 2.0

Floats = NDArray[np.float32]
Allocate = Callable[[int], Any]


def typed_kernel(program: cl.Program) -> cl.Kernel:
    kernel = cl.Kernel(program, "scale")
    kernel.set_scalar_arg_dtypes([None, None, np.float32])
    return kernel


def allocators(queue: cl.CommandQueue) -> dict[str, Allocate]:
    context = queue.context
    return {
        "new buffers": lambda nbytes: cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes),
        PEER: MemoryPool(ImmediateAllocator(queue)),
        "MemoryPool, coarse bins": MemoryPool(ImmediateAllocator(queue), leading_bits_in_bin_id=1),
    }


def round_trip(
    queue: cl.CommandQueue, kernel: cl.Kernel, allocate: Allocate, local_size: Any = None
) -> Callable[[Floats], Floats]:
    def step(array: Floats) -> Floats:
        x, y = allocate(array.nbytes), allocate(array.nbytes)
        cl.enqueue_copy(queue, x, array)
        kernel(queue, array.shape, local_size, x, y, FACTOR)
        result = np.empty_like(array)
        cl.enqueue_copy(queue, result, y)
        return result

    return step


def eager_round_trip(
    queue: cl.CommandQueue, kernel: cl.Kernel, allocate: Allocate, local_size: Any = None
) -> Callable[[Floats], Floats]:
    """The same, tuned: the upload is not waited for, so the array must not change meanwhile."""

    def step(array: Floats) -> Floats:
        x, y = allocate(array.nbytes), allocate(array.nbytes)
        upload = cl.enqueue_copy(queue, x, array, is_blocking=False)
        kernel(queue, array.shape, local_size, x, y, FACTOR)
        result = np.empty_like(array)
        cl.enqueue_copy(queue, result, y)
        del upload  # Only now, because dropping this event waits for it.
        return result

    return step


def pinned(queue: cl.CommandQueue, count: int) -> Floats:
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
    memory = cl.Buffer(queue.context, flags, 4 * count)
    access = cl.map_flags.READ | cl.map_flags.WRITE
    return cl.enqueue_map_buffer(queue, memory, access, 0, (count,), np.float32)[0]


def floor(
    queue: cl.CommandQueue, kernel: cl.Kernel, count: int, local_size: Any = None
) -> Callable[[Floats], Floats]:
    """All pinned and all allocated beforehand. Its result is overwritten by the next round."""
    x, y = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4 * count) for _ in range(2))
    results = pinned(queue, count)

    def step(array: Floats) -> Floats:
        result = results[: len(array)]
        upload = cl.enqueue_copy(queue, x, array, is_blocking=False)
        kernel(queue, array.shape, local_size, x, y, FACTOR)
        cl.enqueue_copy(queue, result, y)
        del upload  # Only now, because dropping this event waits for it.
        return result

    return step
