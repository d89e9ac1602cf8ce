"""Work-groups, and the device's limits on local and constant memory."""

import math

import numpy as np
import pyopencl.array as cla
import pytest

import clmem
from clmem.devices import traits

from ..conftest import change_traits
from ..launching import built

pytestmark = pytest.mark.oclgrind

SOURCE = """
#define REPORT(name) void name(global int *y) { \\
    if (get_global_id(0) + get_global_id(1) + get_global_id(2) == 0) \\
        for (int d = 0; d < 3; d++) { y[d] = get_global_size(d); y[3 + d] = get_local_size(d); } }
kernel REPORT(loose)
kernel __attribute__((reqd_work_group_size(4, 2, 1))) REPORT(tile)
kernel __attribute__((reqd_work_group_size(512, 1, 1))) REPORT(wide)
kernel void last(constant int *a, constant int *b, global int *y, int i) { *y = a[i] + b[i]; }
"""


@pytest.fixture
def program(context):
    return built(context, SOURCE)


@pytest.fixture(params=["buffer", "Out"])
def launch(request, pool):
    """Return the global and the local size that a kernel saw. Only Out goes through Python."""

    def launch(kernel, size, **options):
        seen = np.zeros((2, 3), np.int32)
        y = pool.upload(seen) if request.param == "buffer" else clmem.Out(seen)
        pool.run(kernel, size, y, **options)
        return (y.read() if request.param == "buffer" else seen).tolist()

    return launch


def test_the_required_size_is_the_default(launch, program):
    assert launch(program.tile, (8, 6)) == [[8, 6, 1], [4, 2, 1]]
    assert launch(program.tile, (5, 5, 3), round_up=True) == [[8, 6, 3], [4, 2, 1]]
    assert launch(program.wide, 1024) == [[1024, 1, 1], [512, 1, 1]]
    assert (program.tile.max_group_size, program.wide.max_group_size) == (8, 512)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ((5, 2), {}, r"required group size \(4, 2, 1\) must divide .*round_up=True"),
        (8, {"round_up": True}, r"\(4, 2, 1\) has more axes than global_size \(8,\)"),
        ((8, 8), {"local_size": (2, 2), "round_up": True}, r"is not the \(4, 2, 1\)"),
    ],
)
def test_what_does_not_suit_the_required_size_is_refused(launch, program, size, options, message):
    with pytest.raises(clmem.ArgumentError, match=message):
        launch(program.tile, size, **options)


@pytest.mark.parametrize("size", [0, (0, 3)])
def test_an_empty_launch_need_not_suit_the_required_size(launch, program, size):
    assert launch(program.loose, size) == launch(program.tile, size)


def test_max_group_size_is_the_most_that_runs(launch, program):
    most = program.loose.max_group_size
    assert launch(program.loose, most, local_size=most)[1] == [most, 1, 1]
    with pytest.raises(clmem.ArgumentError, match=f"at most {most} items"):
        launch(program.loose, most + 1, local_size=most + 1)


def test_round_up_launches_whole_groups(launch, program):
    assert launch(program.loose, 10, local_size=4, round_up=True) == [[12, 1, 1], [4, 1, 1]]
    assert launch(program.loose, (6, 1), local_size=(3, 2), round_up=True)[0] == [6, 2, 1]
    assert launch(program.loose, (0, 3), round_up=True) == [[0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("size", "group"),
    [
        ((1,), [1, 1, 1]),
        ((5,), [8, 1, 1]),
        ((1009,), [256, 1, 1]),
        ((40, 41), [32, 8, 1]),
        ((1, 300), [1, 256, 1]),
        ((300, 3), [64, 4, 1]),
        ((33, 5, 5), [32, 4, 2]),
    ],
)
def test_round_up_picks_a_group_that_suits_the_shape(launch, program, size, group):
    rounded = [math.ceil(n / m) * m for n, m in zip((*size, 1, 1), group, strict=False)]
    assert launch(program.loose, size, round_up=True) == [rounded, group]


def test_a_picked_group_keeps_within_the_devices_sides(pool, launch, program):
    side = launch(program.loose, (1, 1, 300), round_up=True)[1][2]
    assert side == min(256, pool.queue.device.max_work_item_sizes[2])


def test_too_much_static_local_memory_is_refused_unless_the_driver_can_run_it(pool):
    device, y = pool.queue.device, pool.zeros(4, np.int32)
    kernel = pool.build(f"""kernel void k(global int *y) {{
        local int s[{device.local_mem_size // 2}];
        s[y[0]] = 1; barrier(CLK_LOCAL_MEM_FENCE); y[1] = s[y[2]]; }}""").k
    if traits.traits_of(device).limits_static_local_memory:
        with pytest.raises(clmem.ArgumentError, match="bytes of local memory in all, but the"):
            pool.run(kernel, 1, y)
    else:
        pool.run(kernel, 1, y)
        assert y.read()[1] == 1


@pytest.mark.parametrize("form", ["buffer", "lent"])
@pytest.mark.parametrize("is_limited", [None, True], ids=["as it is", "limited"])
def test_a_constant_buffer_may_lie_in_a_block_that_is_too_big(
    make_pool, monkeypatch, form, is_limited
):
    if is_limited:
        change_traits(monkeypatch, limits_constant_blocks=True)
    pool = make_pool()
    count = min(pool.queue.device.max_constant_buffer_size, 1 << 20) // 8 - 16
    values, y = np.arange(count, dtype=np.int32), pool.zeros(1, np.int32)
    blocks = [pool.zeros(count + count // 8, np.int32) for _ in range(2)]
    for block in blocks:
        block.release()
    pool.finish()
    if form == "lent":
        a, b = (cla.to_device(pool.queue, values, allocator=pool) for _ in range(2))
    else:
        a, b = pool.upload(values), pool.upload(values)
    assert pool.stats().live_bytes > 8 * (count + count // 8)
    pool.run(pool.build(SOURCE).last, 1, a, b, y, count - 1)
    assert y.read() == 2 * (count - 1)
