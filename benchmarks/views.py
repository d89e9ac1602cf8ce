"""What launches on views and copies between them cost, beside the ways to do without."""

from __future__ import annotations

import argparse
import warnings

import numpy as np
import peers
import pyopencl as cl
from peers import FACTOR, SOURCE
from steps import by_turns, show

import clmem

SIZE = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    rounds = parser.parse_args().rounds
    warnings.simplefilter("ignore", cl.CompilerWarning)

    pool, ones = clmem.Pool(check=False), np.ones((SIZE, SIZE), np.float32)
    queue, kernel = pool.queue, pool.build(SOURCE).scale
    plain = peers.typed_kernel(cl.Program(pool.context, SOURCE).build())
    source, target = (cl.Buffer(pool.context, cl.mem_flags.READ_WRITE, ones.nbytes) for _ in "xy")
    x, y = pool.upload(ones), pool.zeros_like(ones)
    print(queue.device.name.strip())

    def launch(index: object) -> object:
        first, second = x[index], y[index]
        return lambda: pool.run(kernel, 64, first, second, FACTOR)

    launches = {
        "a typed pyopencl call": lambda: plain(queue, (64,), None, source, target, FACTOR),
        "whole buffers": lambda: pool.run(kernel, 64, x, y, FACTOR),
        "aligned rows": launch(np.s_[1:2]),
        "aligned rows, sliced for each launch": lambda: pool.run(
            kernel, 64, x[1:2], y[1:2], FACTOR
        ),
        "unaligned rows": launch(np.s_[1, 1:]),
        "columns": launch(np.s_[:, 1]),
    }
    show("A launch with an input and an output", by_turns(pool, launches, rounds))
    assert (y[:64, 1].read() == FACTOR).all() and y[64, 1].item() == 0

    pitches = {"src_pitches": (4 * SIZE,), "dst_pitches": (4 * SIZE,), "region": (4, SIZE)}
    column, halo = x[:, -2], y[:, 0]
    copies = {
        "pyopencl's rectangle copy": lambda: cl.enqueue_copy(
            queue, target, source, src_origin=(4 * SIZE - 8, 0), dst_origin=(0, 0), **pitches
        ),
        "halo.copy_from(column)": lambda: halo.copy_from(column),
        "y[:, 0] = x[:, -2]": lambda: y.__setitem__(np.s_[:, 0], x[:, -2]),
        "through the host": lambda: halo.write(column.read()),
    }
    show("A column to another buffer", by_turns(pool, copies, rounds))
    assert (halo.read() == 1).all()


if __name__ == "__main__":
    main()
