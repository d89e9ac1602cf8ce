"""Sweeps a kernel over twice a pool's limit, by spilling and with copies written by hand."""

from __future__ import annotations

import argparse
import itertools
import warnings
from collections.abc import Callable

import numpy as np
import pyopencl as cl
from harness import Case, measure, table_rows
from peers import pinned

import clmem
from clmem.sizes import parse_size
from clmem.units import format_size

SOURCE = "kernel void increment(global float *x) { x[get_global_id(0)] += 1; }"

# Makes some sweeps, to their end, and returns a check that is not timed.
Sweeps = Callable[[int], Callable[[], bool]]


def checked(sweep: Callable[[], None], finish: Callable[[], None], read: Callable) -> Sweeps:
    """Array number n starts as all n, and each sweep adds one."""
    done = 0

    def is_right() -> bool:
        return all((array == number + done).all() for number, array in enumerate(read()))

    def run(count: int) -> Callable[[], bool]:
        nonlocal done
        for _ in range(count):
            sweep()
        finish()
        done += count
        return is_right

    return run


def by_spilling(pool: clmem.Pool, count: int, size: int) -> Sweeps:
    kernel = pool.build(SOURCE).increment
    buffers = [pool.upload(np.full(size, number, np.float32)) for number in range(count)]

    def sweep() -> None:
        for buffer in buffers:
            pool.run(kernel, size, buffer)

    return checked(sweep, pool.finish, lambda: (buffer.read() for buffer in buffers))


def by_hand(queue: cl.CommandQueue, count: int, size: int, overlaps: bool) -> Sweeps:
    """Copy in, launch and copy out, with no wait on the host: on one queue, or else on three."""
    context = queue.context
    kernel = cl.Kernel(cl.Program(context, SOURCE).build(), "increment")
    up, down = (cl.CommandQueue(context) if overlaps else queue for _ in range(2))
    arrays = [pinned(queue, size) for _ in range(count)]
    for number, array in enumerate(arrays):
        array[:] = number
    slots = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * size) for _ in range(count // 2)]
    # Dropping a transfer's event would wait for it.
    uploads, reads = [], []

    def sweep() -> None:
        for array, slot in zip(arrays, itertools.cycle(slots)):
            is_free = [reads[-len(slots)]] if len(reads) >= len(slots) else None
            uploads.append(cl.enqueue_copy(up, slot, array, is_blocking=False, wait_for=is_free))
            ran = kernel(queue, (size,), None, slot, wait_for=uploads[-1:])
            reads.append(cl.enqueue_copy(down, array, slot, is_blocking=False, wait_for=[ran]))
            for each in (up, queue, down) if overlaps else ():
                each.flush()

    def finish() -> None:
        down.finish()
        del uploads[:], reads[:]

    return checked(sweep, finish, lambda: arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="16MiB", help="of each buffer")
    parser.add_argument("--resident", type=int, default=16, help="buffers that fit under the limit")
    parser.add_argument("--rounds", type=int, default=9, help="samples of each contender")
    parser.add_argument("--seconds", type=float, default=0.2, help="of each sample")
    args = parser.parse_args()
    nbytes = parse_size(args.size, "--size")
    if args.rounds < 2 or args.resident < 1 or nbytes < 4:
        parser.error("there must be two rounds, a resident buffer and an element in it")

    warnings.simplefilter("ignore", cl.CompilerWarning)

    count, size = 2 * args.resident, nbytes // 4
    settings = {"limit": args.resident * nbytes, "spill": True, "check": False}
    with clmem.Pool(**settings) as pool:
        with clmem.Pool(pool.queue, host_limit=0, **settings) as unpinned:
            contenders = {
                "clmem": by_spilling(pool, count, size),
                "clmem unpinned": by_spilling(unpinned, count, size),
                "by hand, one queue": by_hand(pool.queue, count, size, False),
                "by hand, three queues": by_hand(pool.queue, count, size, True),
            }
            name = f"each of {count} x {format_size(nbytes)}"
            case = Case(name, contenders, lambda is_right: is_right(), lambda: None, steps=count)
            print(*table_rows(measure(case, args.rounds, args.seconds)), sep="\n")
        print(pool.report())


if __name__ == "__main__":
    main()
