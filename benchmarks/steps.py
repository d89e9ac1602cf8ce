"""Where the time of one small round goes: each step through clmem, and as bare driver calls."""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import peers
import pyopencl as cl
from peers import FACTOR, SOURCE
from pyopencl._cl import _enqueue_read_buffer as read_buffer
from pyopencl._cl import _enqueue_write_buffer as write_buffer

import clmem
from clmem.driver import STATUS

COUNT = 1024
now = time.perf_counter


def show(title: str, steps: list[str], play: Callable[[], list[float]], rounds: int) -> None:
    medians = np.median([np.diff(play()) for _ in range(rounds)], axis=0) * 1e6
    print(f"{title}: {medians.sum():.1f} µs")
    for step, median in zip(steps, medians, strict=True):
        print(f"  {step:44}{median:6.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3000)
    rounds = parser.parse_args().rounds
    warnings.simplefilter("ignore", cl.CompilerWarning)
    pool, array = clmem.Pool(check=False), np.ones(COUNT, np.float32)
    queue, kernel = pool.queue, pool.build(SOURCE).scale
    plain = peers.typed_kernel(cl.Program(pool.context, SOURCE).build())
    source, target = (cl.Buffer(pool.context, cl.mem_flags.READ_WRITE, array.nbytes) for _ in "xy")
    plain.set_args(source, target, FACTOR)
    result = peers.pinned(queue, COUNT)

    def through_clmem() -> list[float]:
        marks = [now()]
        x = pool.upload(array)
        marks.append(now())
        y = pool.empty(x.shape, x.dtype)
        marks.append(now())
        pool.run(kernel, COUNT, x, y, FACTOR)
        marks.append(now())
        y.read()
        marks.append(now())
        y.release()
        x.release()
        return [*marks, now()]

    def bare() -> list[float]:
        marks = [now()]
        events = [write_buffer(queue, source, array, 0, None, False)]
        marks.append(now())
        events.append(cl.enqueue_nd_range_kernel(queue, plain, (COUNT,), None))
        marks.append(now())
        events.append(read_buffer(queue, target, result, 0, None, False))
        events[-1].wait()
        marks.append(now())
        if any(event.get_info(STATUS) for event in events[:2]):
            raise SystemExit("A command failed.")
        marks.append(now())
        events.clear()
        return [*marks, now()]

    print(queue.device.name.strip())
    show("clmem", ["upload", "empty", "run", "read", "release twice"], through_clmem, rounds)
    steps = ["write", "launch", "read and wait", "ask whether the first two failed", "drop events"]
    show("The driver calls that it makes", steps, bare, rounds)


if __name__ == "__main__":
    main()
