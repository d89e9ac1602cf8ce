"""Times a loop on plain pyopencl buffers, with and without ``install(all_buffers=True)``."""

from __future__ import annotations

import argparse
import warnings
from functools import partial

import harness
import numpy as np
import peers
import pyopencl as cl
from peers import FACTOR, SOURCE

import clmem
from clmem.devices import default_queue
from clmem.sizes import parse_size

FLAGS = cl.mem_flags


def by_copy(queue, data):
    x = cl.Buffer(queue.context, FLAGS.READ_ONLY, data.nbytes)
    cl.enqueue_copy(queue, x, data)
    return x


def by_constructor(queue, data):
    return cl.Buffer(queue.context, FLAGS.READ_ONLY | FLAGS.COPY_HOST_PTR, hostbuf=data)


def by_fill(queue, data):
    x = cl.Buffer(queue.context, FLAGS.READ_WRITE, data.nbytes)
    cl.enqueue_fill_buffer(queue, x, data[0], 0, data.nbytes)
    return x


FILLS = {"enqueue_copy": by_copy, "COPY_HOST_PTR": by_constructor, "enqueue_fill_buffer": by_fill}


def make_case(queue, kernel, way, size):
    data = np.zeros(parse_size(size, "size") // 4, np.float32)
    result = np.empty_like(data)

    def loop(count):
        for _ in range(count):
            x = FILLS[way](queue, data)
            y = cl.Buffer(queue.context, FLAGS.WRITE_ONLY, data.nbytes)
            kernel(queue, data.shape, None, x, y, FACTOR)
            cl.enqueue_copy(queue, result, y)
            x.release()
            y.release()
        return result

    def installed(count):
        """Each sample pays for a new pool and its first blocks."""
        with clmem.install(all_buffers=True) as installation:
            loop(count)
        for pool in installation.pools:
            pool.close()
        return result

    return harness.Case(
        f"{size}, {way}",
        {"clmem": installed, "pyopencl": loop},
        is_right=lambda result: (result == data * FACTOR).all(),
        renew=partial(np.add, data, 1, out=data),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["4KiB", "1MiB", "64MiB"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a sample")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cl.CompilerWarning)
    queue = default_queue()
    kernel = peers.typed_kernel(cl.Program(queue.context, SOURCE).build())
    print(queue.device.name.strip())
    for size in options.sizes:
        for way in FILLS:
            case = make_case(queue, kernel, way, size)
            result = harness.measure(case, options.rounds, options.seconds)
            print(*harness.table_rows(result), sep="\n", flush=True)


if __name__ == "__main__":
    main()
