"""Does typical work in one package, as an ordinary pyopencl program that passes no allocator.

    python benchmarks/workloads.py PACKAGE

It runs on the device that PYOPENCL_CTX names, or else on the first. It prints one line of JSON: the
SHA-256 of all results, and the seconds that the work took, less imports and hashing.
"""

import argparse
import hashlib
import json
import os
import sys
import time
import warnings

import numpy as np
import pyopencl as cl
import pyopencl.array as cla


def chosen_device():
    return cl.choose_devices(interactive=False)[0]


def sizes(first, last, steps=20):
    return [int(size) for size in np.linspace(first, last, steps)]


def pyfai_rings(device, random):
    """Integrate detector frames in 1D and 2D, for several geometries and bin counts."""
    from pyFAI.detectors import Detector
    from pyFAI.integrator.azimuthal import AzimuthalIntegrator

    yield
    target = cl.get_platforms().index(device.platform), device.platform.get_devices().index(device)
    # The histogram methods add floats atomically, so their results vary from run to run.
    method = "bbox", "csr", "opencl", target
    for side, distance in (512, 0.1), (768, 0.15), (640, 0.2):
        detector = Detector(1e-4, 1e-4, max_shape=(side, side))
        integrator = AzimuthalIntegrator(distance, 0.02, 0.03, detector=detector, wavelength=1e-10)
        frames = random.poisson(100, (8, side, side)).astype(np.int32)
        for bins in 500, 1000:
            for frame in frames:
                curve = integrator.integrate1d(frame, bins, method=method, error_model="poisson")
                cake = integrator.integrate2d(frame, bins // 5, 36, method=method)
                for result in curve, cake:
                    require(device, integrator.engines[result.method].engine.queue)
                yield from (curve.intensity, curve.sigma, cake.intensity)


def reikna_algebra(device, random):
    """Transform, multiply and sum matrices of several sizes."""
    from reikna.algorithms import Reduce, predicate_sum
    from reikna.cluda import ocl_api
    from reikna.fft import FFT
    from reikna.linalg import MatrixMul

    yield
    thread = ocl_api().Thread(device)
    for side in 256, 512, 200, 128:
        matrix = thread.array((side, side), np.complex64)
        transform = FFT(matrix).compile(thread)
        multiply = MatrixMul(matrix, matrix, out_arr=matrix).compile(thread)
        add_up = Reduce(matrix, predicate_sum(matrix.dtype), axes=(0,)).compile(thread)
        for _ in range(5):
            x = thread.to_device(random.random((side, 2 * side), np.float32).view(np.complex64))
            spectrum, product = thread.empty_like(x), thread.empty_like(x)
            sums = thread.empty_like(add_up.parameter.output)
            transform(spectrum, x)
            multiply(product, spectrum, x)
            add_up(sums, product)
            yield from (spectrum.get(), sums.get())


def gputools_filters(device, random):
    """Filter and convolve volumes of many sizes."""
    # The package opens its device as it is imported, and numbers the devices of each type apart.
    is_gpu = bool(device.type & cl.device_type.GPU)
    peers = device.platform.get_devices(cl.device_type.GPU if is_gpu else cl.device_type.CPU)
    os.environ["gputools_id_platform"] = str(cl.get_platforms().index(device.platform))  # noqa: SIM112
    os.environ["gputools_id_device"] = str(peers.index(device))  # noqa: SIM112
    os.environ["gputools_use_gpu"] = str(int(is_gpu))  # noqa: SIM112
    import gputools

    require(device, gputools.get_device().queue)
    yield
    weights = random.random((3, 3, 3), np.float32)
    for side in random.permutation(sizes(96, 192, 10)):
        volume = random.random((32, side, side), np.float32)
        yield gputools.gaussian_filter(volume, sigma=2)
        yield gputools.max_filter(volume, size=5)
        yield gputools.uniform_filter(volume, size=5)
        yield gputools.convolve(volume, weights)


def clesperanto_labels(device, random):
    """Blur, threshold and label images of many sizes."""
    import pyclesperanto_prototype as cle

    require(device, cle.select_device(score_key=lambda other: other == device).queue)
    yield
    for side in random.permutation(sizes(300, 700)):
        image = cle.push(random.random((side, side), np.float32))
        blurred = cle.gaussian_blur(image, sigma_x=3, sigma_y=3)
        yield cle.pull(blurred)
        mask = cle.greater_constant(blurred, constant=0.52)
        yield cle.pull(cle.connected_components_labeling_box(mask))


def loopy_passes(device, random):
    """Make many passes, each through a temporary, on a grid that grows."""
    import loopy

    yield
    queue = cl.CommandQueue(cl.Context([device]))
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
    for index in "ij":
        kernel = loopy.split_iname(kernel, index, 128, outer_tag="g.0", inner_tag="l.0")
    execute = kernel.executor(queue.context)
    for size in sizes(500_000, 2_000_000):
        x = cla.to_device(queue, random.random(size, np.float32))
        for _ in range(30):
            _, (x,) = execute(queue, x=x)
        yield x.get()


def boxtree_trees(device, random):
    """Build octrees over a growing cloud of particles."""
    from boxtree import TreeBuilder
    from pytools.obj_array import make_obj_array

    yield
    queue = cl.CommandQueue(cl.Context([device]))
    build = TreeBuilder(queue.context)
    # On a GPU with many compute units, pyopencl's scan fails for some smaller clouds.
    for size in sizes(200_000, 400_000, 10):
        axes = [cla.to_device(queue, random.normal(size=size)) for _ in "xyz"]
        tree, _ = build(queue, make_obj_array(axes), max_particles_in_box=30)
        yield tree.user_source_ids.get(queue)
        yield tree.box_parent_ids.get(queue)
        yield tree.box_source_counts_cumul.get(queue)


def require(device, queue):
    """Stop if a package has fallen back to another device."""
    if queue.device != device:
        sys.exit(f"The package runs on {queue.device.name}, not on {device.name}.")


# By distribution. Each yields once when its imports are done, and then yields its results.
WORKLOADS = {
    "pyFAI": pyfai_rings,
    "reikna": reikna_algebra,
    "gputools": gputools_filters,
    "pyclesperanto-prototype": clesperanto_labels,
    "loopy": loopy_passes,
    "boxtree": boxtree_trees,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("package", choices=WORKLOADS)
    workload = WORKLOADS[parser.parse_args().package]
    # The packages warn of each other's deprecations.
    warnings.simplefilter("ignore")
    results = workload(chosen_device(), np.random.default_rng(0))
    next(results)
    checksum, seconds, start = hashlib.sha256(), 0.0, time.perf_counter()
    for result in results:
        seconds += time.perf_counter() - start
        checksum.update(np.ascontiguousarray(result))
        start = time.perf_counter()
    print(json.dumps({"sha256": checksum.hexdigest(), "seconds": seconds}))


if __name__ == "__main__":
    main()
