"""Threads feed two pools from one byte-limited cache of pinned arrays. Needs cachetools.

Any thread may evict any entry at any time: its memory is reissued only once no thread holds the
array and no transfer in either pool reads it. A missing entry is computed again.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import cachetools
import numpy as np

import clmem

SOURCE = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"
TILE_SIZE = 1 << 16
TILES, THREADS, REQUESTS = 24, 4, 100


def compute_tile(number):
    return np.arange(TILE_SIZE, dtype=np.float32) + number


def cached_tiles(host, most_bytes):
    """Return a function from a tile's number to its pinned array, which any thread may call."""
    cache = cachetools.LRUCache(most_bytes, getsizeof=lambda array: array.nbytes)
    lock = threading.Lock()

    # cachetools calls this without the lock, so the hook that it may trigger can take it.
    @cachetools.cached(cache, lock=lock, info=True)
    def tile(number):
        return host.copy(compute_tile(number))

    def evict(shortfall_bytes):
        with lock:
            while cache and shortfall_bytes > 0:
                shortfall_bytes -= cache.popitem()[1].nbytes

    host.on_pressure(evict)
    return tile


def is_processed_correctly(pool, tile, number):
    with pool.empty(TILE_SIZE, np.float32) as x:
        x.write_async(tile(number))
        pool.build(SOURCE).twice(TILE_SIZE, x)
        return np.array_equal(x.read(), compute_tile(number) * 2)


def main():
    # The cache may grow to all of the pinned memory. Whenever a thread needs some that is not
    # there, the hook makes room, or the thread waits for the others.
    with clmem.Pool(host_limit="4MiB", timeout=None) as first, clmem.Pool() as second:
        tile = cached_tiles(first.host, 4 << 20)
        numbers = np.random.default_rng(0).integers(TILES, size=REQUESTS).tolist()
        with ThreadPoolExecutor(THREADS) as threads:
            jobs = [
                threads.submit(is_processed_correctly, (first, second)[turn % 2], tile, number)
                for turn, number in enumerate(numbers)
            ]
        assert all(job.result() for job in jobs)
        info, peak = tile.cache_info(), first.host.stats().peak_reserved_bytes
    print(f"{REQUESTS} requests for {TILES} tiles: all correct")
    print(f"{info.hits} hits, {info.misses} computed, at most {peak >> 10} KiB pinned")


if __name__ == "__main__":
    main()
