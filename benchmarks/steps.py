"""Where the time of the smallest calls goes, beside what pyopencl takes for their parts."""

from __future__ import annotations

import argparse
import statistics
import time
import warnings
from collections.abc import Callable

import numpy as np
import peers
import pyopencl as cl
from harness import PEER
from peers import FACTOR, SOURCE

import clmem

COUNT = 1024
SAMPLES = 15
now = time.perf_counter


def show(title: str, microseconds: dict[str, float]) -> None:
    print(title)
    for name, median in microseconds.items():
        print(f"  {name:52}{median:7.2f} µs")


def by_turns(pool: clmem.Pool, calls: dict[str, Callable[[], object]], count: int) -> dict:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(SAMPLES):
        for name, call in calls.items():
            started = now()
            for _ in range(count):
                call()
            pool.finish()
            pool.queue.finish()
            samples[name].append((now() - started) / count * 1e6)
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3000)
    rounds = parser.parse_args().rounds
    warnings.simplefilter("ignore", cl.CompilerWarning)

    pool, array = clmem.Pool(check=False), np.ones(COUNT, np.float32)
    queue, kernel, peer = pool.queue, pool.build(SOURCE).scale, peers.allocators(pool.queue)[PEER]
    plain = peers.typed_kernel(cl.Program(pool.context, SOURCE).build())
    source, target, x, y = peer(4 * COUNT), peer(4 * COUNT), pool.upload(array), pool.upload(array)
    address = (event := pool.run(kernel, 64, x, y, FACTOR)).int_ptr
    print(queue.device.name.strip())

    def one_round() -> list[float]:
        marks = [now()]
        x = pool.upload(array)
        marks.append(now())
        y = pool.empty(x.shape, x.dtype)
        marks.append(now())
        kernel(COUNT, x, y, FACTOR)
        marks.append(now())
        y.read()
        marks.append(now())
        y.release()
        x.release()
        return [*marks, now()]

    medians = np.median([np.diff(one_round()) for _ in range(rounds)], axis=0) * 1e6
    steps = ("upload", "empty", "launch", "read", "release twice")
    show("A round of 4 KiB", dict(zip(steps, medians, strict=True)))

    launches = {
        "a call": lambda: kernel(64, x, y, FACTOR),
        "pool.run": lambda: pool.run(kernel, 64, x, y, FACTOR),
        "a typed pyopencl call": lambda: plain(queue, (64,), None, source, target, FACTOR),
        "the enqueue alone, with no argument set": (
            lambda: cl.enqueue_nd_range_kernel(queue, plain, (64,), None)
        ),
        "wrapping an event, as pool.run must": lambda: cl.Event.from_int_ptr(address),
    }
    show("A launch", by_turns(pool, launches, rounds))
    del event

    allocations = {
        "empty and release": lambda: pool.empty(COUNT, np.float32).release(),
        "the same of size zero: a handle and no block": lambda: pool.empty(0, np.float32).release(),
        PEER: lambda: peer(4 * COUNT).release(),
        "the timing loop alone": lambda: None,
    }
    show("An allocation", by_turns(pool, allocations, 10 * rounds))


if __name__ == "__main__":
    main()
