"""Multiplies matrices that take four times the pool's limit, with no code for moving them.

`multiply` is written as if everything fitted. With ``spill=True`` the tiles that are not needed
wait in host memory, and the result is the same to the last bit.
"""

import itertools

import numpy as np

import clmem

SOURCE = """
kernel void add_product(global const float *a, global const float *b, global float *c) {
    int size = get_global_size(0), column = get_global_id(0), row = get_global_id(1);
    float sum = c[row * size + column];
    for (int k = 0; k < size; k++)
        sum += a[row * size + k] * b[k * size + column];
    c[row * size + column] = sum;
}
"""
# A matrix is TILES by TILES tiles, each of SIZE by SIZE elements.
TILES, SIZE = 4, 128


def upload_tiles(scope, matrix):
    return [
        [scope.upload(tile) for tile in np.hsplit(row, TILES)] for row in np.vsplit(matrix, TILES)
    ]


def multiply(pool, left, right):
    """Return the product, and the pool's report from when all three matrices were live."""
    add_product = pool.build(SOURCE).add_product
    with pool.scope() as scope:
        a, b = upload_tiles(scope, left), upload_tiles(scope, right)
        c = [[scope.zeros((SIZE, SIZE), np.float32) for _ in range(TILES)] for _ in range(TILES)]
        for i, j, k in itertools.product(range(TILES), repeat=3):
            add_product((SIZE, SIZE), a[i][k], b[k][j], c[i][j])
        return np.block([[tile.read() for tile in row] for row in c]), pool.report()


def main():
    left, right = np.random.default_rng(0).random((2, TILES * SIZE, TILES * SIZE), np.float32)
    with clmem.Pool() as roomy:
        expected, _ = multiply(roomy, left, right)
    assert np.allclose(expected, left @ right, rtol=1e-4)

    with clmem.Pool(roomy.queue, limit=3 * left.nbytes // 4, spill=True) as pool:
        product, report = multiply(pool, left, right)
        assert product.tobytes() == expected.tobytes()
        assert pool.stats().peak_reserved_bytes <= pool.limit
    print(report)
    print(f"{3 * left.nbytes >> 10} KiB live under a limit of {pool.limit >> 10} KiB: all correct")


if __name__ == "__main__":
    main()
