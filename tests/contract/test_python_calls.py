"""A round enters few of clmem's Python functions, whatever its sizes."""

import os
import sys

import numpy as np
import pytest

import clmem

from ..conftest import stage_transfers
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
