"""Upload, launch, read back and release, on chunks of varying size and in flat memory."""

import numpy as np

import clmem

SOURCE = """
kernel void scale(global const float *x, global float *y, float factor) {
    y[get_global_id(0)] = x[get_global_id(0)] * factor;
}
"""


def main():
    random = np.random.default_rng(0)
    chunks = [random.random(size, np.float32) for size in [65_536, 16_384, 49_152] * 50]
    results = []

    with clmem.Pool() as pool:
        program = pool.build(SOURCE)
        for chunk in chunks:
            with pool.upload(chunk) as x, pool.empty(chunk.shape, np.float32) as y:
                program.scale(chunk.size, x, y, 2.0)
                results.append(y.read())
        print(pool.report())

    for chunk, result in zip(chunks, results, strict=True):
        assert np.array_equal(result, chunk * 2)
    print(f"{len(chunks)} chunks: all correct")


if __name__ == "__main__":
    main()
