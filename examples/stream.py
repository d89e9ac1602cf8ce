"""Streams chunks through a kernel with `pool.map`, so that copies overlap with the kernels."""

import argparse
import time

import numpy as np
import pyopencl as cl

import clmem

SOURCE = """
kernel void compound(global const float *x, global float *y, float growth, int steps) {
    float value = x[get_global_id(0)];
    #pragma unroll 16
    for (int step = 0; step < steps; step++)
        value *= growth;
    y[get_global_id(0)] = value;
}
"""
GROWTH = np.float32(1.0001)


def best_time(pool, step, chunks, depth):
    """Return the seconds that the fastest of five streams took."""
    times = []
    for _ in range(5):
        started = time.perf_counter()
        for _ in pool.map(step, chunks, depth=depth):
            pass
        times.append(time.perf_counter() - started)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="multiplications per element")
    parser.add_argument("--timeline", metavar="PATH", help="record one stream for Perfetto")
    args = parser.parse_args()

    with clmem.Pool(profile=bool(args.timeline)) as pool:
        # On a large GPU, 4,500 steps take about as long as a 16 MiB chunk's two copies.
        is_gpu = pool.device.type & cl.device_type.GPU
        count, size, steps = (32, 1 << 22, 4500) if is_gpu else (8, 1 << 16, 16)
        steps = args.steps or steps
        values = np.random.default_rng(0).random(size, np.float32)
        chunks = [values + number for number in range(count)]
        compound = pool.build(SOURCE).compound

        def step(x):
            y = pool.empty_like(x)
            compound(x.size, x, y, GROWTH, steps)
            return y

        for chunk, result in zip(chunks, pool.map(step, chunks), strict=True):
            assert np.allclose(result, chunk * float(GROWTH) ** steps, rtol=1e-3)
        print(f"{count} chunks of {values.nbytes >> 10} KiB, {steps} steps: all correct")

        one, many = (best_time(pool, step, chunks, depth) * 1e3 for depth in (1, None))
        print(f"One at a time {one:.1f} ms, overlapped {many:.1f} ms: speed-up {one / many:.2f}")

        if args.timeline:
            with pool.record_timeline(args.timeline):
                for _ in pool.map(step, chunks[:8]):
                    pass


if __name__ == "__main__":
    main()
