"""Heat spreads over a torus that is cut into tiles, which exchange halos on the device.

Each tile has a border one cell wide, which holds copies of its neighbours' edges. The host
uploads the grid once and reads it once: no byte crosses between the steps.
"""

import itertools

import numpy as np

import clmem

SOURCE = """
kernel void diffuse(global const float *old, global float *next) {
    int width = get_global_size(0) + 2;
    int at = (get_global_id(1) + 1) * width + get_global_id(0) + 1;
    next[at] = 0.25f * (old[at - 1] + old[at + 1] + old[at - width] + old[at + width]);
}
"""
# The grid is TILES by TILES tiles, each of SIZE by SIZE cells and a halo.
TILES, SIZE, STEPS = 3, 64, 50
PLACES = list(itertools.product(range(TILES), repeat=2))


def cells_of(row, column):
    return np.s_[row * SIZE : (row + 1) * SIZE, column * SIZE : (column + 1) * SIZE]


def exchange_halos(tiles):
    for (row, column), tile in tiles.items():
        tile[0, 1:-1] = tiles[(row - 1) % TILES, column][-2, 1:-1]
        tile[-1, 1:-1] = tiles[(row + 1) % TILES, column][1, 1:-1]
        tile[1:-1, 0] = tiles[row, (column - 1) % TILES][1:-1, -2]
        tile[1:-1, -1] = tiles[row, (column + 1) % TILES][1:-1, 1]


def advance(pool, grid, steps):
    """Take `steps` steps on a buffer, in place."""
    diffuse = pool.build(SOURCE).diffuse
    with pool.scope() as scope:
        old = {place: scope.zeros((SIZE + 2, SIZE + 2), grid.dtype) for place in PLACES}
        new = {place: scope.zeros_like(tile) for place, tile in old.items()}
        for place, tile in old.items():
            tile[1:-1, 1:-1] = grid[cells_of(*place)]
        for _ in range(steps):
            exchange_halos(old)
            for place in PLACES:
                diffuse((SIZE, SIZE), old[place], new[place])
            old, new = new, old
        for place, tile in old.items():
            grid[cells_of(*place)] = tile[1:-1, 1:-1]


def main():
    heat = np.random.default_rng(0).random((TILES * SIZE, TILES * SIZE), np.float32)
    with clmem.Pool() as pool, pool.upload(heat) as grid:
        advance(pool, grid, STEPS)
        result = grid.read()

    for _ in range(STEPS):
        heat = 0.25 * sum(np.roll(heat, by, axis) for axis in (1, 0) for by in (1, -1))
    assert np.allclose(result, heat)
    print(f"{STEPS} steps on {len(PLACES)} tiles: all correct")


if __name__ == "__main__":
    main()
