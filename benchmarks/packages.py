"""Runs real packages with no pool, with pyopencl's MemoryPool and with clmem, and compares them.

    pip install loopy boxtree pyclesperanto-prototype
    python benchmarks/packages.py [package ...]

Each workload's sizes change from step to step. The exit status is 1 if any result differs.
"""

import argparse
import gc
import hashlib
import importlib.metadata
import sys
import warnings
from unittest import mock

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools

import clmem
from clmem.devices import default_queue

STEPS = 20
MiB = 1 << 20


def sizes(first, last):
    return [int(size) for size in np.linspace(first, last, STEPS)]


def loopy_passes(queue, allocator):
    """Ten passes, each through a temporary, on a grid that grows."""
    import loopy

    temporary = loopy.TemporaryVariable("t", shape="n", address_space=loopy.AddressSpace.GLOBAL)
    kernel = loopy.make_kernel(
        "{[i, j]: 0 <= i, j < n}",
        """
        t[i] = x[i] + x[n - 1 - i]  {id=first}
        ... gbarrier  {id=between, dep=first}
        y[j] = (t[j] + x[j] + t[n - 1 - j]) / 5  {dep=between}
        """,
        [temporary, ...],
        lang_version=(2018, 2),
    )
    execute, random = kernel.executor(queue.context), np.random.default_rng(0)
    for size in sizes(500_000, 2_000_000):
        x = cla.to_device(queue, random.random(size, np.float32), allocator=allocator)
        for _ in range(10):
            _, (x,) = execute(queue, x=x, allocator=allocator)
        yield x.get()


def boxtree_trees(queue, allocator):
    """Octrees over a growing cloud of particles."""
    from boxtree import TreeBuilder
    from pytools.obj_array import make_obj_array

    build, random = TreeBuilder(queue.context), np.random.default_rng(0)
    for size in sizes(50_000, 200_000):
        axes = [cla.to_device(queue, random.normal(size=size), allocator=allocator) for _ in "xyz"]
        tree, _ = build(queue, make_obj_array(axes), max_particles_in_box=30, allocator=allocator)
        yield tree.user_source_ids.get(queue)
        yield tree.box_parent_ids.get(queue)
        yield tree.box_source_counts_cumul.get(queue)


def clesperanto_labels(queue, allocator):
    """Blur, threshold and label images of many sizes. The package takes no allocator."""
    import pyclesperanto_prototype as cle

    random = np.random.default_rng(0)
    for side in random.permutation(sizes(300, 700)):
        image = cle.push(random.random((side, side), np.float32))
        blurred = cle.gaussian_blur(image, sigma_x=3, sigma_y=3)
        yield cle.pull(blurred)
        mask = cle.greater_constant(blurred, constant=0.52)
        yield cle.pull(cle.connected_components_labeling_box(mask))


def clesperanto_queue():
    import pyclesperanto_prototype as cle

    return cle.get_device().queue


# By distribution: the workload, and where its queue comes from.
WORKLOADS = {
    "loopy": (loopy_passes, default_queue),
    "boxtree": (boxtree_trees, default_queue),
    "pyclesperanto-prototype": (clesperanto_labels, clesperanto_queue),
}


def digest(workload, queue, allocator):
    gc.collect()
    checksum = hashlib.sha256()
    for result in workload(queue, allocator):
        checksum.update(np.ascontiguousarray(result))
    return checksum.digest()


def with_memory_pool(workload, queue):
    """Return the results' digest, the peak of reserved bytes, and the driver's allocations."""
    pool, original = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)), cla.Array.__init__

    # What `clmem.install` does, so that both pools see the same requests.
    def construct(array, cq, shape, dtype, order="C", allocator=None, *args, **kwargs):
        allocator = pool if allocator is None else allocator
        original(array, cq, shape, dtype, order, allocator, *args, **kwargs)

    with mock.patch.object(cla.Array, "__init__", construct):
        results = digest(workload, queue, pool)
    # It gives nothing back until the device is full, so these are its peak and its total.
    return results, pool.managed_bytes, pool.held_blocks + pool.active_blocks


def with_clmem(workload, queue):
    with clmem.install() as installation:
        # The first array makes the pool, which the packages that take an allocator are given.
        cla.empty(queue, 0, np.uint8)
        with installation.pools[0] as pool:
            return digest(workload, queue, pool), pool.stats()


def compare(name):
    """Print one package's row, and return whether clmem left its results as they were."""
    workload, make_queue = WORKLOADS[name]
    queue = make_queue()
    expected = digest(workload, queue, None)
    _, their_peak, their_allocations = with_memory_pool(workload, queue)
    results, stats = with_clmem(workload, queue)
    cells = [
        f"{name} {importlib.metadata.version(name)}",
        "same" if results == expected else "DIFFERENT",
        f"{stats.allocations:,}",
        f"{their_peak / MiB:.1f}",
        f"{stats.peak_reserved_bytes / MiB:.1f}",
        f"{their_allocations:,}",
        f"{stats.driver_allocations:,}",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return results == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("packages", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    names = parser.parse_args().packages or list(WORKLOADS)
    for name in names:
        if name not in WORKLOADS:
            parser.error(f"there is no workload for {name}")
        try:
            importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            parser.error(f"{name} is missing: pip install {name}")
    # The packages warn of each other's deprecations.
    warnings.simplefilter("ignore")
    print(f"{default_queue().device.name.strip()}, pyopencl {cl.VERSION_TEXT}\n")
    print(
        "| Package | Results | Requests | Peak MiB, MemoryPool | Peak MiB, clmem "
        "| Driver allocations, MemoryPool | Driver allocations, clmem |"
    )
    print("|---|---|---:|---:|---:|---:|---:|")
    agreements = [compare(name) for name in names]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
