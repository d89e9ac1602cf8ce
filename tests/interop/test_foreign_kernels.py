"""A ``pyopencl.Kernel`` keeps its declared types, and is checked as far as anything is known."""

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..table import REAL, intercept

pytestmark = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")

SOURCE = """
typedef REAL real;
typedef struct { int id; float mass; } body;
kernel void scale(global const real *x, global float *y, float factor) { *y = *x * factor; }
kernel void put(global float *y, uint a, long b, float2 c, real d) { *y = a + b + c.y + d; }
kernel void weigh(global const body *bodies, global float *y) { *y = bodies->mass; }
"""
ORIGINS = ["source", "cache", "binary"]


@pytest.fixture
def build(context, tmp_path):
    def build(origin, *options):
        options = ["-DREAL=float", *options]
        for _ in range(1 + (origin == "cache")):
            program = cl.Program(context, SOURCE).build(options, cache_dir=str(tmp_path))
        if origin == "binary":
            return cl.Program(context, context.devices, program.binaries).build()
        return program

    return build


@pytest.mark.parametrize("origin", ORIGINS)
def test_what_is_accepted_does_not_depend_on_the_source(pool, build, origin):
    program, grid = build(origin), pool.upload(np.float32([3, 0]))
    scale = program.scale
    pool.run(scale, 1, grid[:1], grid[1:], np.float32(2))
    assert grid.read().tolist() == [3, 6]
    with pytest.raises(clmem.ArgumentError, match=r"np.float32.*set_scalar_arg_dtypes"):
        pool.run(scale, 1, grid[:1], grid[1:], 2.0)


@pytest.mark.parametrize("origin", ORIGINS[:2])
def test_what_would_be_misread_is_refused(pool, build, origin):
    program, x = build(origin), pool.zeros(4, np.float32)
    scale, swapped = program.scale, pool.zeros(1, [("mass", "f4"), ("id", "i4")])
    for arguments, message in [
        ((scale, 1, x, x, np.int32(2)), r"'factor' is 'float', but got a int32. Pass np.float32"),
        ((scale, 1, x, x, np.float64(2)), "got a float64"),
        ((scale, 1, x.view("i4"), x, np.float32(2)), "'x'.*where real is float"),
        ((scale, 1, x, x, x), "'factor'"),
        ((program.weigh, 1, swapped, x), "field 'mass'"),
    ]:
        with pytest.raises(clmem.ArgumentError, match=message):
            pool.run(*arguments)


def test_a_kernel_whose_program_was_dropped_is_checked_in_every_run(pool, tmp_path):
    source = "#include <pyopencl-complex.h>\n"
    source += "kernel void put(global float *y, float value) { *y = value; }"
    for _ in range(2):
        put = cl.Program(pool.context, source).build(cache_dir=str(tmp_path)).put
        with pytest.raises(clmem.ArgumentError, match="'value'"):
            pool.run(put, 1, pool.zeros(1, np.float32), np.int32(2))


@pytest.mark.parametrize("origin", ORIGINS)
def test_declared_types_convert(pool, build, origin):
    program, y = build(origin), pool.zeros(1, np.float32)
    put = program.put
    with pytest.raises(clmem.ArgumentError, match="set_scalar_arg_dtypes"):
        pool.run(put, 1, y, 1, 20, 300j, 4000)
    put.set_scalar_arg_dtypes([None, np.uint32, np.int64, np.complex64, np.float32])
    for values in [
        (1, 20, 300j, 4000),
        (np.int8(1), np.uint8(20), np.complex128(300j), np.int32(4000)),
    ]:
        y.fill(0)
        pool.run(put, 1, y, *values)
        assert y.item() == 4321
    with pytest.raises(clmem.ArgumentError, match="out of its range"):
        pool.run(put, 1, y, -1, 0, 0, 0)


def test_a_wrongly_declared_type_is_refused(pool, build):
    program, x = build("source"), pool.zeros(1, np.float32)
    scale = program.scale
    scale.set_scalar_arg_dtypes([None, None, np.int32])
    with pytest.raises(clmem.ArgumentError, match=r"Declare it as np\.float32"):
        pool.run(scale, 1, x, x, 2)
    scale.set_scalar_arg_dtypes([None, None, np.float32])
    x.fill(3)
    pool.run(scale, 1, x, x, 2)
    assert x.item() == 6


@pytest.mark.parametrize("origin", ORIGINS[:2])
def test_argument_info_that_was_asked_for_converts(pool, build, origin):
    program, y = build(origin, "-cl-kernel-arg-info"), pool.zeros(1, np.float32)
    pool.run(program.put, 1, y, 1, 20, (0, 300), 4000)
    assert y.item() == 4321


def test_a_source_is_built_again_only_once(pool, build):
    program, x, builds = build("source"), pool.zeros(1, np.float32), []
    pool.run(cl.Kernel(program, "scale"), 1, x, x, np.float32(2))
    with intercept(clBuildProgram=lambda *a: builds.append(a) or REAL["clBuildProgram"](*a)):
        pool.run(cl.Kernel(program, "scale"), 1, x, x, np.float32(2))
    assert builds == []


def test_a_kernel_whose_header_is_gone_still_runs(pool, tmp_path):
    (header := tmp_path / "value.h").write_text("#define VALUE 7")
    source = '#include "value.h"\nkernel void put(global int *y) { *y = VALUE; }'
    folder = f'"{tmp_path}"' if " " in str(tmp_path) else str(tmp_path)
    program = cl.Program(pool.context, source).build(["-I", folder], cache_dir=False)
    header.unlink()
    y = pool.zeros(1, np.int32)
    pool.run(program.put, 1, y)
    assert y.item() == 7
