"""Runs a kernel on each block of a Dask array, with two workers spread over the devices."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from clmem.dask import PoolPlugin, get_pool

SOURCE = """
kernel void scale(global const float *x, global float *y, float factor) {
    y[get_global_id(0)] = x[get_global_id(0)] * factor;
}
"""


def scale(block):
    pool = get_pool()
    with pool.upload(block) as x, pool.empty_like(x) as y:
        pool.build(SOURCE).scale(x.size, x, y, 2.0)  # Each worker builds only once.
        return y.read()


def main():
    cluster = LocalCluster(n_workers=2, threads_per_worker=2, dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.register_plugin(PoolPlugin(limit="256 MiB"))
        x = da.arange(1 << 20, dtype=np.float32, chunks=1 << 16)
        # With no meta, Dask would first call `scale` here, where there is no pool.
        y = x.map_blocks(scale, meta=np.empty(0, np.float32))
        assert np.array_equal(y.compute(), 2 * np.arange(1 << 20))
    print(f"{x.npartitions} blocks: all correct")


if __name__ == "__main__":
    main()
