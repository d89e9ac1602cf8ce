"""A round enters few of clmem's Python functions, whatever its sizes."""

import os
import signal
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from pyopencl import cltypes

import clmem

from ..conftest import stage_transfers
from ..hazards import plain_builds
from ..launching import built
from ..support import KiB, MiB
from ..survival import collector_off

PACKAGE = os.path.dirname(clmem.__file__) + os.sep
# In elements of four bytes.
SIZES = {
    "small": [KiB] * 150,
    "large": [4 * MiB] * 3,
    "new": [16, 64 * KiB, 48, MiB, 8 * KiB, 3 * MiB],
    "drifting": [16 * int(64 * 1.07**turn) for turn in range(80)],
}


def functions_entered(call, *arguments):
    entered = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            entered.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
    return entered


@pytest.mark.parametrize("style", ["plain", "local_size", "queue", "pinned"])
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("is_staged", [False, True], ids=["as it is", "staged"])
def test_a_round_enters_at_most_four_python_functions(
    make_pool, make_queue, monkeypatch, is_staged, sizes, style
):
    if is_staged:
        stage_transfers(monkeypatch)
    pool = make_pool(check=False)
    scale, host = built(pool.context).scale, pool.host if style == "pinned" else np
    place = {"queue": make_queue()} if style == "queue" else {}
    geometry = {"local_size": 16} if style == "local_size" else {}

    def one_round(array, out):
        x = pool.upload(array, **place)
        with pool.empty(array.shape, np.float32, **place) as y:
            pool.run(scale, array.size, x, y, 2.0, **geometry, **place)
            assert y.read(out, **place)[-1] == 2 * array[-1]
        x.release()

    with collector_off():
        assert functions_entered(pool.stats), "The count sees no function at all."
        for turn, size in enumerate(SIZES[sizes]):
            array = host.empty(size, np.float32)
            array.fill(turn)
            out = host.empty(size, np.float32) if turn % 2 else None
            entered = functions_entered(one_round, array, out)
            assert len(entered) <= 4, (size, entered)


def test_typedefs_structs_and_rounding_stay_in_the_engine(make_pool):
    source = """
    typedef float real;
    typedef uint u32;
    typedef struct { int a, b; } pair;
    kernel void k(global real *a, global u32 *b, global pair *c, global float2 *d, real e) {}
    """
    pool = make_pool(check=False)
    buffers = [pool.empty(4, dtype) for dtype in ("f4", "i4", "i4,i4", "c8")]

    def launch(kernel):
        pool.run(kernel, 100, *buffers, 2.5, round_up=True)

    kernel = pool.build(source).k
    launch(kernel)
    with collector_off():
        assert not functions_entered(launch, kernel)


EVERY_KIND = """
typedef struct { int a; float b; } pair;
kernel void number(global int *y, int v) {}
kernel void real(global int *y, float v) {}
kernel void lanes(global int *y, float3 v) {}
kernel void phase(global int *y, float2 v) {}
kernel void record(global int *y, pair v) {}
kernel void scratch(global int *y, local int *v) {}
kernel void memory(global int *y, global const int *v) {}
kernel void output(global int *y, global int *v) {}
kernel void triples(global int *y, global const float3 *v) {}
kernel void sampled(global int *y, sampler_t v) {}
kernel void pixels(global int *y, read_only image2d_t v) {}
"""
RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
ONES = np.ones(64, np.int32)
# The kernel, and what makes its last argument of a pool.
ARGUMENTS = {
    "bool": ("number", lambda pool: True),
    "NumPy's bool": ("number", lambda pool: np.True_),
    "enum": ("number", lambda pool: signal.SIGINT),
    "array with no axis": ("real", lambda pool: np.array(2.0)),
    "tuple": ("lanes", lambda pool: (1, 2.0, np.float32(3))),
    "array of lanes": ("lanes", lambda pool: np.ones(3)),
    "cltypes": ("lanes", lambda pool: cltypes.make_float3(1, 2, 3)),
    "complex": ("phase", lambda pool: 1j),
    "struct": ("record", lambda pool: np.zeros(1, [("a", "i4"), ("b", "f4")])[0]),
    "local memory": ("scratch", lambda pool: cl.LocalMemory(64)),
    "None": ("memory", lambda pool: None),
    "view": ("memory", lambda pool: pool.upload(ONES)[1:]),
    "view with gaps": ("output", lambda pool: pool.upload(ONES)[::-2]),
    "rows of vectors": ("triples", lambda pool: pool.zeros((2, 3), cltypes.float3)),
    "pyopencl array": ("memory", lambda pool: pyopencl.array.to_device(pool.queue, ONES)),
    "lent array": ("memory", lambda pool: pyopencl.array.to_device(pool.queue, ONES, pool)[1:]),
    "pyopencl buffer": ("memory", lambda pool: pyopencl.array.to_device(pool.queue, ONES).data),
    "lent buffer": ("memory", lambda pool: pool(256)),
    "In": ("memory", lambda pool: clmem.In(ONES)),
    "Out": ("output", lambda pool: clmem.Out(ONES.copy())),
    "InOut": ("output", lambda pool: clmem.InOut(ONES.copy())),
    "sampler": ("sampled", lambda pool: cl.Sampler(pool.context, False, 0x1130, 0x1140)),
    "image": ("pixels", lambda pool: pool.image((4, 4), RGBA)),
}


def assert_repeats_in_the_engine(launch):
    launch()
    with collector_off():
        assert not functions_entered(launch)


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_no_kind_of_argument_sends_a_repeated_launch_to_python(make_pool, kind):
    pool, (name, make) = make_pool(check=False), ARGUMENTS[kind]
    kernel, y, value = built(pool.context, EVERY_KIND)[name], pool.upload(ONES), make(pool)
    assert_repeats_in_the_engine(lambda: (kernel(1, y, value), pool.run(kernel, 1, y, value)))


def test_nor_does_svm(make_pool, needs_svm):
    pool = make_pool(check=False)
    kernel, y = built(pool.context, EVERY_KIND).memory, pool.upload(ONES)
    shared = cl.SVM(cl.csvm_empty(pool.context, 64, np.int32))
    assert_repeats_in_the_engine(lambda: kernel(1, y, shared))


@pytest.mark.parametrize("size", [[4, 2], np.array([4, 2]), np.array(8), (np.uint8(4), 2)], ids=str)
def test_nor_does_any_form_of_size(make_pool, size):
    pool = make_pool(check=False)
    kernel, y = built(pool.context, EVERY_KIND).number, pool.upload(ONES)
    assert_repeats_in_the_engine(lambda: kernel(size, y, 1, local_size=size, global_offset=size))


@plain_builds
@pytest.mark.parametrize(("types", "value"), [(None, np.int32(1)), ([None, np.uint32], 1)])
def test_nor_does_a_pyopencl_kernel(make_pool, types, value):
    pool = make_pool(check=False)
    program, y = cl.Program(pool.context, EVERY_KIND).build(), pool.upload(ONES)
    kernel = cl.Kernel(program, "number")
    if types:
        kernel.set_scalar_arg_dtypes(types)
    assert_repeats_in_the_engine(lambda: pool.run(kernel, 1, y, value))
