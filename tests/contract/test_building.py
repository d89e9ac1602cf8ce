"""`build` honours what pyopencl's own builds do."""

import time
import warnings

import numpy as np
import pyopencl as cl
import pytest

import clmem

pytestmark = pytest.mark.oclgrind

COMPLEX = """
#include <pyopencl-complex.h>
kernel void square(global float *y) {
    cfloat_t z = cfloat_mul(cfloat_new(y[0], y[1]), cfloat_new(y[0], y[1]));
    y[0] = z.real;
    y[1] = z.imag;
}
"""
RANDOM = """
#include <pyopencl-random123/philox.cl>
kernel void draw(global uint *y) {
    philox4x32_key_t key = {{0, 0}};
    philox4x32_ctr_t counter = {{0, 0, 0, 0}};
    *y = philox4x32(counter, key).v[0];
}
"""
PUT = "kernel void put(global int *y) { *y = FIRST + SECOND; }"


@pytest.mark.parametrize("form", ["text", "file", "quoted"])
def test_a_header_that_pyopencl_ships_is_found(pool, tmp_path, form):
    source = COMPLEX.replace("<", '"').replace(">", '"') if form == "quoted" else COMPLEX
    (path := tmp_path / "square.cl").write_text(source)
    y = pool.upload(np.float32([1, 2]))
    pool.run(pool.build(source if form == "text" else path).square, 1, y)
    assert y.read().tolist() == [-3, 4]


def test_a_shipped_header_may_include_others(pool):
    y = pool.zeros(1, np.uint32)
    pool.run(pool.build(RANDOM).draw, 1, y)
    assert y.read() == 0x6627E8D5


def test_options_from_the_environment_are_added(make_pool, monkeypatch):
    monkeypatch.delenv("PYOPENCL_BUILD_OPTIONS", raising=False)
    with pytest.raises(clmem.BuildError, match="FIRST"):
        make_pool().build(PUT, ["-DSECOND=2"])
    for first in (10, 40):
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", f"-D FIRST={first}  -cl-mad-enable")
        pool = make_pool()
        y = pool.zeros(1, np.int32)
        pool.run(pool.build(PUT, ["-DSECOND=2"]).put, 1, y)
        assert y.read() == first + 2


@pytest.mark.parametrize("setting", [None, "0", "1", "True"])
def test_the_compilers_output_is_shown_only_on_request(pool, monkeypatch, setting):
    monkeypatch.delenv("PYOPENCL_COMPILER_OUTPUT", raising=False)
    if setting is not None:
        monkeypatch.setenv("PYOPENCL_COMPILER_OUTPUT", setting)
    # A new kernel each time: a driver that finds one in its cache may give no log.
    source = f"#warning mind the gap\nkernel void k(global long *y) {{ *y = {time.time_ns()}; }}"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pool.build(source)
    shown = [(w.category, "mind the gap" in str(w.message), w.filename) for w in caught]
    assert shown == ([(cl.CompilerWarning, True, __file__)] if setting in ("1", "True") else [])
