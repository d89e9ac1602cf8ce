"""A real library that takes an allocator gives the same results with a pool as without."""

import numpy as np
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

# loopy and the packages under it warn of each other's deprecations.
pytestmark = pytest.mark.filterwarnings("ignore")


def test_loopy_takes_its_outputs_and_temporaries_from_the_pool(pool):
    loopy = pytest.importorskip("loopy")
    kernel = loopy.make_kernel(
        "{[i, j]: 0 <= i, j < n}",
        """
        doubled[i] = 2 * x[i]  {id=double}
        ... gbarrier  {id=all_doubled, dep=double}
        y[j] = doubled[n - 1 - j] + x[j]  {dep=all_doubled}
        """,
        [
            loopy.TemporaryVariable("doubled", shape="n", address_space=loopy.AddressSpace.GLOBAL),
            ...,
        ],
        lang_version=(2018, 2),
    )
    execute = kernel.executor(pool.context)
    data = np.arange(1000, dtype=np.int32)
    x = cla.to_device(pool.queue, data)
    _, (plain,) = execute(pool.queue, x=x)
    assert_array_equal(plain.get(), 2 * data[::-1] + data)
    for _ in range(5):
        _, (pooled,) = execute(pool.queue, x=x, allocator=pool)
        assert_array_equal(pooled.get(), plain.get())
    stats = pool.stats()
    assert stats.allocations == 10
    assert stats.driver_allocations <= 3
    assert pool.active_blocks == 1


def test_reiknas_fft_takes_a_row(pool):
    cluda, fft = pytest.importorskip("reikna.cluda"), pytest.importorskip("reikna.fft")
    rows = np.random.default_rng(0).normal(size=(3, 64)).astype(np.complex64)
    transform = fft.FFT(rows[0]).compile(cluda.ocl_api().Thread(pool.queue))
    plain = cla.zeros(pool.queue, 64, np.complex64)
    transform(plain, cla.to_device(pool.queue, rows[2]))
    if not plain.get().any():
        pytest.skip("reikna's FFT gives zeros on this driver, as on PoCL 7.1.")
    spectra = pool.zeros_like(rows)
    pool.apply(transform, spectra[1], pool.upload(rows)[2])
    assert np.allclose(spectra.read(), [[0], [1], [0]] * np.fft.fft(rows[2]), atol=1e-4)
