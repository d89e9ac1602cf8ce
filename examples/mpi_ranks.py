"""A pool for each MPI rank. Run it with ``mpiexec -n 2 python examples/mpi_ranks.py``."""

import numpy as np
from mpi4py import MPI

import clmem

SOURCE = """
kernel void square(global long *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }
"""
COUNT = 1 << 12


def main():
    world = MPI.COMM_WORLD
    # The ranks on one machine take turns at the devices of the best kind, such as its GPUs.
    local_rank = world.Split_type(MPI.COMM_TYPE_SHARED).rank
    devices = clmem.list_devices()
    devices = [device for device in devices if device.type == devices[0].type]

    with clmem.Pool(device=devices[local_rank % len(devices)]) as pool:
        with pool.upload(np.arange(COUNT, dtype=np.int64) + world.rank * COUNT) as x:
            pool.build(SOURCE).square(COUNT, x)
            parts = world.gather(x.read())

    if world.rank == 0:
        assert np.array_equal(np.concatenate(parts), np.arange(world.size * COUNT) ** 2)
        print(f"{world.size} ranks: all correct")


if __name__ == "__main__":
    main()
