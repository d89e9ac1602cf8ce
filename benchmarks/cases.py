"""The cases of the comparison. Each gets a fresh pool, and a program built by pyopencl."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import peers
import pyopencl as cl
import pyopencl.array
from harness import PEER, Case
from inputs import Inputs
from peers import FACTOR, SOURCE, Floats

import clmem
from clmem.diagnostics.traces.reader import read_trace
from clmem.units import format_size

Step = Callable[[Floats], Floats]

_GROUP = 64
_THREADS = 8


def _repeat(step: Step, arrays: Sequence[Floats]) -> Callable[[int], Floats]:
    def run(count: int) -> Floats:
        for _ in range(count):
            for array in arrays:
                result = step(array)
        return result

    return run


def _round_trip(pool: clmem.Pool, queue: Any = None, local_size: Any = None) -> Step:
    kernel = pool.build(SOURCE).scale

    def step(array: Floats) -> Floats:
        with pool.upload(array, queue=queue) as x, pool.empty(x.shape, x.dtype, queue=queue) as y:
            kernel(array.size, x, y, FACTOR, local_size=local_size)
            return y.read()

    return step


def allocate(pool: clmem.Pool, program: cl.Program) -> Case:
    def ours(count: int) -> int:
        for _ in range(count):
            buffer = pool.empty(1024, np.float32)
            buffer.release()
        return pool.empty(1024, np.float32).nbytes

    def theirs(allocator: Any, count: int) -> int:
        for _ in range(count):
            buffer = allocator(4096)
            buffer.release()
        return allocator(4096).size

    allocators = peers.allocators(pool.queue).items()
    contenders = {name: functools.partial(theirs, allocator) for name, allocator in allocators}
    contenders = {"clmem": ours, **contenders}
    return Case("empty and release", contenders, lambda size: size >= 4096, lambda: None)


def arithmetic(queue_count: int, pool: clmem.Pool, program: cl.Program) -> Case:
    """With a second queue in the context, even an idle one, returned blocks need a fence."""
    inputs, others = Inputs(256), [cl.CommandQueue(pool.context) for _ in range(queue_count - 1)]
    arrays = {
        name: pyopencl.array.to_device(pool.queue, inputs.values, allocator)
        for name, allocator in {"clmem": pool, **peers.allocators(pool.queue)}.items()
    }

    def add(x: pyopencl.array.Array, count: int) -> Floats:
        for _ in range(count):
            result = x + x
        return result.get()

    def renew() -> None:
        inputs.renew()
        for x in arrays.values():
            x.set(inputs.values)
        for queue in others:
            queue.finish()

    title = "x + x" + ", beside a second queue" * len(others)
    contenders = {name: functools.partial(add, x) for name, x in arrays.items()}
    return Case(title, contenders, lambda sums: np.array_equal(sums, 2 * inputs.values), renew)


def loop(nbytes: int, drifts: bool, pool: clmem.Pool, program: cl.Program) -> Case:
    """Upload, launch and read back. Drifting sizes wander between half of `nbytes` and all."""
    queue, kernel, inputs = pool.queue, peers.typed_kernel(program), Inputs(nbytes // 4)
    values = inputs.values
    counts = [len(values)]
    if drifts:
        shares = np.random.default_rng(1).uniform(0.5, 1, 16 if nbytes <= 16 << 20 else 3)
        counts = [int(len(values) * share) // _GROUP * _GROUP for share in shares]
    # Left to choose, PoCL would compile the kernel again for nearly every size.
    local_size = (_GROUP,) if drifts else None
    ours, bare = pool.host.copy(values), peers.pinned(queue, len(values))
    bare[:] = values
    inputs.copies += (ours, bare)
    title = f"loop, {format_size(nbytes)}{', drifting' if drifts else ''}"

    def over(array: Floats, step: Step) -> Callable[[int], Floats]:
        for count in counts:  # A timed sample shows only its last round.
            inputs.renew()
            if not inputs.is_right(step(array[:count]), count):
                raise SystemExit(f"{title}: a round of {count} values gave a wrong result.")
        return _repeat(step, [array[:count] for count in counts])

    contenders = {
        "clmem": over(values, _round_trip(pool, local_size=local_size)),
        "clmem, pinned": over(ours, _round_trip(pool, local_size=local_size)),
        **{
            name: over(values, peers.round_trip(queue, kernel, allocator, local_size))
            for name, allocator in peers.allocators(queue).items()
        },
        f"{PEER}, eager": over(
            values, peers.eager_round_trip(queue, kernel, peers.allocators(queue)[PEER], local_size)
        ),
        "floor": over(bare, peers.floor(queue, kernel, len(values), local_size)),
    }
    is_right = functools.partial(inputs.is_right, count=counts[-1])
    return Case(title, contenders, is_right, inputs.renew, len(counts))


def two_queues(nbytes: int, pool: clmem.Pool, program: cl.Program) -> Case:
    """One queue copies and another computes. The peers order them by hand."""
    queue, other, inputs = pool.queue, cl.CommandQueue(pool.context), Inputs(nbytes // 4)
    kernel, plain = pool.build(SOURCE).scale, peers.typed_kernel(program)

    def ours(array: Floats) -> Floats:
        with pool.upload(array) as x, pool.empty(x.shape, x.dtype) as y:
            kernel(array.size, x, y, FACTOR, queue=other)
            return y.read()

    def theirs(allocator: Any, array: Floats) -> Floats:
        x, y, result = allocator(nbytes), allocator(nbytes), np.empty_like(array)
        copied = cl.enqueue_copy(queue, x, array)
        computed = plain(other, array.shape, None, x, y, FACTOR, wait_for=[copied])
        other.flush()
        cl.enqueue_copy(queue, result, y, wait_for=[computed])
        return result

    steps = {name: functools.partial(theirs, a) for name, a in peers.allocators(queue).items()}
    contenders = {name: _repeat(s, [inputs.values]) for name, s in {"clmem": ours, **steps}.items()}
    return Case(f"two queues, {format_size(nbytes)}", contenders, inputs.is_right, inputs.renew)


def threads(nbytes: int, pool: clmem.Pool, program: cl.Program) -> Case:
    """A queue for each thread. They share one clmem pool; peers need a pool and kernel each."""
    queues, inputs = [cl.CommandQueue(pool.context) for _ in range(_THREADS)], Inputs(nbytes // 4)
    steps: dict[str, list[Step]] = {"clmem": [_round_trip(pool, queue) for queue in queues]}
    for queue in queues:
        for name, allocator in peers.allocators(queue).items():
            step = peers.round_trip(queue, peers.typed_kernel(program), allocator)
            steps.setdefault(name, []).append(step)

    def together(each: list[Step], count: int) -> list[Floats]:
        with ThreadPoolExecutor(_THREADS) as executor:
            return list(executor.map(lambda step: _repeat(step, [inputs.values] * 8)(count), each))

    def is_right(results: list[Floats]) -> bool:
        return all(map(inputs.is_right, results))

    contenders = {name: functools.partial(together, each) for name, each in steps.items()}
    name = f"{_THREADS} threads, {format_size(nbytes)}"
    return Case(name, contenders, is_right, inputs.renew, 8 * _THREADS)


def trace(path: Path, rows: int | None, pool: clmem.Pool, program: cl.Program) -> Case:
    """Play a trace on a fresh pool, and fill every buffer. The time is for the whole trace."""
    queue, value = pool.queue, np.uint8(1)
    operations = [operation for operation in read_trace(path, print) if operation.nbytes][:rows]
    peak_live = max(operation.live for operation in operations)
    last = [operation for operation in operations if operation.allocates][-1]
    facts: dict[str, dict[str, float]] = {}

    def ours() -> Any:
        live = {}
        with clmem.Pool(queue) as fresh:
            for operation in operations:
                if operation.allocates:
                    live[operation.id] = buffer = fresh.empty(operation.nbytes, np.uint8)
                    buffer.fill(int(value))
                    if operation is last:
                        result = buffer.read()
                else:
                    live.pop(operation.id).release()
            stats = fresh.stats()
        note("clmem", stats.peak_reserved_bytes, stats.driver_allocations)
        return result

    def theirs(name: str) -> Any:
        allocator, live, result = peers.allocators(queue)[name], {}, np.empty(last.nbytes, np.uint8)
        for operation in operations:
            if operation.allocates:
                live[operation.id] = buffer = allocator(operation.nbytes)
                cl.enqueue_fill_buffer(queue, buffer, value, 0, operation.nbytes)
                if operation is last:
                    cl.enqueue_copy(queue, result, buffer)
            else:
                live.pop(operation.id).release()
        queue.finish()
        if name.startswith(PEER):
            note(name, allocator.managed_bytes, allocator.held_blocks + allocator.active_blocks)
        return result

    def note(name: str, peak: int, allocations: int) -> None:
        facts[name] = {"peak_over_live": peak / peak_live, "driver_allocations": allocations}

    def renew() -> None:
        nonlocal value
        value = np.uint8(value % 250 + 1)

    def repeat(play: Callable[[], Any], count: int) -> Any:
        return [play() for _ in range(count)][-1]

    plays = {name: functools.partial(theirs, name) for name in peers.allocators(queue)}
    contenders = {
        name: functools.partial(repeat, p) for name, p in {"clmem": ours, **plays}.items()
    }
    return Case(f"trace {path.stem}", contenders, lambda r: (r == value).all(), renew, 1, facts)
