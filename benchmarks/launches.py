"""The cases that time launches alone, with each kind of argument."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import peers
import pyopencl as cl
import pyopencl.array
from harness import PEER, Case
from inputs import Inputs
from peers import Floats
from pyopencl import cltypes

import clmem

ITEMS, KERNELS_IN_A_STEP = 64, 16
PAIR = np.dtype([("count", np.int32), ("factor", np.float32)])
SOURCE = """
typedef struct { int count; float factor; } pair;
#define SCALE(factor) y[get_global_id(0)] = x[get_global_id(0)] * (factor)
kernel void number(global const float *x, global float *y, float factor) { SCALE(factor); }
kernel void vector(global const float *x, global float *y, float4 v) { SCALE(v.w); }
kernel void record(global const float *x, global float *y, pair p) { SCALE(p.factor); }
kernel void tile(global const float *x, global float *y, local float *tile, float factor) {
    tile[get_local_id(0)] = factor;
    SCALE(tile[get_local_id(0)]);
}
"""
CUDA_SOURCE = """
extern "C" __global__ void number(const float *x, float *y, float factor) {
    y[threadIdx.x] = x[threadIdx.x] * factor;
}
"""


class Kind(NamedTuple):
    kernel: str
    # The declared types of the arguments after the buffers, and those arguments for a factor.
    types: list[Any]
    arguments: Callable[[float], tuple[Any, ...]]


_NUMBER = Kind("number", [np.float32], lambda factor: (factor,))
KINDS = {
    "a number": _NUMBER,
    "local memory": Kind("tile", [None, np.float32], lambda f: (cl.LocalMemory(4 * ITEMS), f)),
    "a vector": Kind("vector", [None], lambda factor: (cltypes.make_float4(0, 0, 0, factor),)),
    "a struct": Kind("record", [None], lambda factor: (np.array((0, factor), PAIR)[()],)),
    "a pyopencl.Kernel": _NUMBER,
    "pyopencl arrays": _NUMBER,
    "pyopencl buffers": _NUMBER,
}


def launch(name: str, pool: clmem.Pool, _: cl.Program) -> Case:
    """Two launches by turns, which have no argument in common."""
    kind, queue, values, factors = KINDS[name], pool.queue, Inputs(ITEMS).values, [2.0, 3.0]
    program = cl.Program(pool.context, SOURCE).build()
    typed, also_typed = (cl.Kernel(program, kind.kernel) for _ in range(2))
    for each in (typed, also_typed):
        each.set_scalar_arg_dtypes([None, None, *kind.types])
    kernel = also_typed if name == "a pyopencl.Kernel" else pool.build(SOURCE)[kind.kernel]

    def contender(loop: Callable[[list[Any]], None], make: Callable[[], Any], is_raw: bool) -> Any:
        pairs = [(make(), make()) for _ in factors]

        def run(count: int) -> list[Floats]:
            passed = [(x.data, y.data) if is_raw else (x, y) for x, y in pairs]
            loop([(*xy, *kind.arguments(f)) for xy, f in zip(passed, factors, strict=True)] * count)
            return [y.read() if isinstance(y, clmem.Buffer) else y.get() for _, y in pairs]

        return run

    def by_call(calls: list[Any]) -> None:
        for arguments in calls:
            kernel(ITEMS, *arguments)

    def by_run(calls: list[Any]) -> None:
        for arguments in calls:
            pool.run(kernel, ITEMS, *arguments)

    def by_pyopencl(calls: list[Any]) -> None:
        for arguments in calls:
            typed(queue, (ITEMS,), None, *arguments)

    array = functools.partial(pyopencl.array.to_device, queue, values)
    make = array if name.startswith("pyopencl") else functools.partial(pool.upload, values)
    contenders = {
        "clmem, call": contender(by_call, make, name == "pyopencl buffers"),
        "clmem, run": contender(by_run, make, name == "pyopencl buffers"),
        "typed call": contender(by_pyopencl, array, True),
    }
    if kernel is also_typed:
        del contenders["clmem, call"]
    if name == "a number" and "NVIDIA" in pool.device.vendor and importlib.util.find_spec("cupy"):
        contenders["CuPy's RawKernel"] = _cupy(values, factors)

    def renew() -> None:
        factors[:] = [factor + 2 for factor in factors]

    def is_right(results: list[Floats]) -> bool:
        return np.array_equal(results, [values * factor for factor in factors])

    return Case(f"launch, {name}", contenders, is_right, renew, len(factors))


def _cupy(values: Floats, factors: list[float]) -> Callable[[int], list[Floats]]:
    import cupy

    kernel = cupy.RawKernel(CUDA_SOURCE, "number")
    pairs = [(cupy.asarray(values), cupy.asarray(values)) for _ in factors]

    def run(count: int) -> list[Floats]:
        calls = [(*pair, np.float32(f)) for pair, f in zip(pairs, factors, strict=True)]
        for arguments in calls * count:
            kernel((1,), (ITEMS,), arguments)
        return [y.get() for _, y in pairs]

    return run


def step(pool: clmem.Pool, program: cl.Program) -> Case:
    """A chain of small kernels, each of which writes a new buffer. Then the last is read."""
    queue, inputs, nbytes = pool.queue, Inputs(ITEMS), 4 * ITEMS
    kernel, typed = pool.build(peers.SOURCE).scale, peers.typed_kernel(program)
    factors = [peers.FACTOR] + [1.0] * (KERNELS_IN_A_STEP - 1)
    first, allocate = pool.upload(inputs.values), peers.allocators(queue)[PEER]
    peers_first = pyopencl.array.to_device(queue, inputs.values)

    def ours(count: int) -> Floats:
        for _ in range(count):
            x = first
            for factor in factors:
                y = pool.empty(ITEMS, np.float32)
                kernel(ITEMS, x, y, factor)
                x = y
            result = x.read()
        return result

    def theirs(count: int) -> Floats:
        source = peers_first.data
        for _ in range(count):
            x = source
            for factor in factors:
                y = allocate(nbytes)
                typed(queue, (ITEMS,), None, x, y, factor)
                x = y
            result = np.empty(ITEMS, np.float32)
            cl.enqueue_copy(queue, result, x)
        return result

    def renew() -> None:
        inputs.renew()
        first.write(inputs.values)
        peers_first.set(inputs.values)

    name = f"step of {KERNELS_IN_A_STEP} kernels"
    return Case(name, {"clmem": ours, PEER: theirs}, inputs.is_right, renew)
