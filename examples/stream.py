"""Streams chunks through a kernel on two queues, so that one copies while the other computes.

Copies overlap kernels only if they are asynchronous and their host memory is pinned.
"""

import argparse
import itertools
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


def stream(pool, chunks, results, *, queues, steps):
    """Fill each of `results` from its chunk, with the chunks taking turns on `queues` queues."""
    compound = pool.build(SOURCE).compound
    lanes = [cl.CommandQueue(pool.context, pool.queue.device) for _ in range(queues)]
    for chunk, result, queue in zip(chunks, results, itertools.cycle(lanes)):
        # The scope ends with all three commands in flight. The queue's next chunk gets the same
        # two blocks, and its commands run behind these.
        with pool.scope() as scope:
            x = scope.empty(chunk.shape, chunk.dtype, queue=queue)
            y = scope.empty(chunk.shape, chunk.dtype, queue=queue)
            x.write_async(chunk)
            pool.run(compound, chunk.size, x, y, GROWTH, steps)
            y.read_async(result)
    pool.finish()


def workload(pool):
    """Return pinned chunks, pinned room for their results, and a number of steps."""
    # On a large GPU, 4,500 steps take about as long as a 16 MiB chunk's two copies.
    is_gpu = pool.queue.device.type & cl.device_type.GPU
    count, size, steps = (16, 1 << 22, 4500) if is_gpu else (8, 1 << 16, 16)
    values = np.random.default_rng(0).random(size, np.float32)
    chunks = [pool.host.copy(values + number) for number in range(count)]
    return chunks, [pool.host.empty(size, np.float32) for _ in chunks], steps


def best_time(pool, chunks, results, *, queues, steps):
    """Return the seconds that the fastest of five runs took."""
    times = []
    for _ in range(5):
        started = time.perf_counter()
        stream(pool, chunks, results, queues=queues, steps=steps)
        times.append(time.perf_counter() - started)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="multiplications per element")
    args = parser.parse_args()
    with clmem.Pool() as pool:
        chunks, results, steps = workload(pool)
        steps = args.steps or steps
        one = best_time(pool, chunks, results, queues=1, steps=steps)
        for result in results:
            result.fill(np.nan)
        two = best_time(pool, chunks, results, queues=2, steps=steps)
    for chunk, result in zip(chunks, results, strict=True):
        assert np.allclose(result, chunk * float(GROWTH) ** steps, rtol=1e-3)
    print(f"{len(chunks)} chunks of {chunks[0].nbytes >> 10} KiB, {steps} steps: all correct")
    print(f"One queue {one * 1e3:.1f} ms, two queues {two * 1e3:.1f} ms: speed-up {one / two:.2f}")


if __name__ == "__main__":
    main()
