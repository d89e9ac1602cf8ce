"""What tracking, profiling and a timeline cost."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Case, measure, table_rows
from peers import FACTOR, SOURCE

import clmem

DATA = np.arange(1024, dtype=np.float32)


def allocations(pool: clmem.Pool, depth: int) -> Callable[[int], Any]:
    def at_depth(count: int, left: int = depth) -> Any:
        if left:
            return at_depth(count, left - 1)
        for _ in range(count):
            pool.empty(1024, np.float32).release()
        with pool.empty(1024, np.float32):
            return len(pool.holders())

    return at_depth


def rounds(pool: clmem.Pool, timeline: Path | None = None) -> Callable[[int], Any]:
    scale = pool.build(SOURCE).scale

    def loop(count: int) -> Any:
        for _ in range(count):
            with pool.upload(DATA) as x, pool.empty_like(x) as y:
                pool.run(scale, DATA.size, x, y, FACTOR)
                result = y.read()
        return result

    def recorded(count: int) -> Any:
        assert timeline is not None
        with pool.record_timeline(timeline):
            return loop(count)

    return loop if timeline is None else recorded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each sample")
    options = parser.parse_args()
    plain, tracking = clmem.Pool(check=False, track=False), clmem.Pool(check=False, track=True)
    profiling = clmem.Pool(check=False, track=False, profile=True)
    print(plain.device.name.strip())

    def renew() -> None:
        DATA[:] += 1

    with tempfile.TemporaryDirectory() as folder:
        bare = {
            "untracked": allocations(plain, 0),
            "clmem, 5 frames": allocations(tracking, 0),
            "clmem, 100 frames": allocations(tracking, 95),
        }
        loops = {
            "plain": rounds(plain),
            "clmem, track": rounds(tracking),
            "clmem, profile": rounds(profiling),
            "clmem, timeline": rounds(profiling, Path(folder, "timeline.json")),
        }
        for case in (
            Case("empty and release", bare, lambda holders: holders == 1, renew),
            Case("loop, 4 KiB", loops, lambda result: np.array_equal(result, DATA * FACTOR), renew),
        ):
            print(*table_rows(measure(case, options.rounds, options.seconds)), sep="\n")


if __name__ == "__main__":
    main()
