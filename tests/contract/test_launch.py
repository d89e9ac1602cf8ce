"""`run` takes every kind of argument, and any geometry."""

import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import cltypes

import clmem

from ..launching import VALUES, N, built, let_overtake
from ..support import SOURCE, eventually, has_ended, open_gate

SCALARS = ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float"]
KINDS = """
typedef struct { int count; float weight; } item;
typedef float real;
kernel void vectors(global float4 *y, float4 a, float3 b) { y[0] = a; y[1] = (float4)(b, 0); }
kernel void unresolved(global item *y, item a, real b) { y[0] = a; y[0].weight += b; }
kernel void untyped(global void *y) { *(global uchar *)y = 1; }
kernel void is_null(global const int *x, global int *y) { y[0] = x == 0; }
kernel void from_constant(constant int *x, global int *y) { y[0] = x[1]; }
kernel void reverse(global int *y, local int *spare) {
    spare[get_local_id(0)] = y[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = spare[get_local_size(0) - 1 - get_local_id(0)];
}
kernel void geometry(global int *y) {
    for (int d = 0; d < 3; d++)
        if (get_global_id(d) != get_global_offset(d)) return;
    for (int d = 0; d < 3; d++) {
        y[d] = get_global_size(d); y[3 + d] = get_local_size(d); y[6 + d] = get_global_offset(d);
    }
}
kernel void nothing(void) {}
""" + "".join(f"kernel void put_{t}(global {t} *y, {t} a) {{ *y = a; }}\n" for t in SCALARS)
SAMPLE = """
kernel void sample(read_only image2d_t image, sampler_t sampler, global float4 *y) {
    *y = read_imagef(image, sampler, (int2)(9, 0));
}
"""
ITEM = np.dtype([("count", "i4"), ("weight", "f4")])


@pytest.fixture(params=[None, []], ids=["no wait list", "empty wait list"])
def run(request, pool):
    return lambda *args, **options: pool.run(*args, wait_for=request.param, **options)


@pytest.fixture
def kinds(context):
    return built(context, KINDS)


@pytest.mark.oclgrind
def test_a_program_is_cached_and_gives_kernels_by_attribute_and_by_name(pool):
    program = pool.build(SOURCE)
    assert pool.build(SOURCE) is program
    assert program.scale is program["scale"]
    with pool.upload(np.float32([1, 2])) as x, pool.empty(2, np.float32) as y:
        assert isinstance(pool.run(program.scale, 2, x, y, 2.0), cl.Event)
        assert y.read().tolist() == [2, 4]


@pytest.mark.oclgrind
def test_each_set_of_options_gives_its_own_program(pool):
    source, y = "kernel void put(global int *y) { *y = VALUE; }", pool.empty(1, np.int32)
    for value in (1, 2, 1):
        pool.run(pool.build(source, ["-D", f"VALUE={value}"]).put, 1, y)
        assert y.read() == value


@pytest.mark.oclgrind
@pytest.mark.parametrize("name", SCALARS)
def test_scalars_are_converted_over_their_whole_range_and_no_further(pool, run, kinds, name):
    dtype, put = getattr(cltypes, name), kinds[f"put_{name}"]
    if name == "float":
        most = float(np.finfo(dtype).max)
        good, bad = [-most, most, 0.5, np.inf, np.float16(2)], [1e39, np.float64(-1e39), 10**400]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        good, bad = [least, most], [least - 1, most + 1]
    y = pool.empty(1, dtype)
    for value in [*good, True, np.True_, np.int64(100), np.uint8(3), np.array(4), dtype(5)]:
        run(put, 1, y, value)
        assert y.read().item() == value
    for value in bad:
        with pytest.raises(clmem.ArgumentError, match=f"put_{name}.*argument 2 'a'.*range"):
            run(put, 1, y, value)
    assert y.read() == 5


@pytest.mark.oclgrind
@pytest.mark.parametrize("dtype", [np.float32, cltypes.float2, cltypes.float4], ids=str)
def test_a_pointer_takes_its_scalar_and_any_vector_of_it(pool, run, kinds, dtype):
    y = pool.zeros(32 // np.dtype(dtype).itemsize, dtype)
    run(kinds.vectors, 1, y, cltypes.make_float4(1, 2, 3, 4), (5, 6, 7))
    run(kinds.put_float, 1, y, 9)
    assert y.read().view(np.float32).tolist() == [9, 2, 3, 4, 5, 6, 7, 0]


@pytest.mark.oclgrind
def test_a_struct_takes_a_numpy_scalar_and_void_any_buffer(pool, run, kinds):
    y, flag = pool.empty(1, ITEM), pool.zeros(1, "S1")
    run(kinds.unresolved, 1, y, np.array((3, 0.5), ITEM), np.float32(2))
    run(kinds.untyped, 1, flag)
    assert (y.read().tolist(), flag.read().tolist()) == ([(3, 2.5)], [b"\1"])


@pytest.mark.oclgrind
def test_none_is_a_null_pointer(pool, run, kinds):
    y = pool.zeros(1, np.int32)
    for x, expected in ((None, 1), (pool.upload(VALUES), 0), (None, 1)):
        run(kinds.is_null, 1, x, y)
        assert y.read() == expected


def test_a_buffer_resized_to_nothing_is_a_null_pointer(pool, run, kinds):
    x, y = pool.upload(VALUES), pool.zeros(1, np.int32)
    for size in (N, 0, 1, 0):
        x.resize(size)
        x.fill(1)
        run(kinds.is_null, 1, x, y)
        assert y.read() == (size == 0)


@pytest.mark.oclgrind
def test_local_memory_and_a_kernel_with_no_arguments(pool, kinds):
    y = pool.upload(VALUES[:8])
    pool.run(kinds.nothing, 1)
    pool.run(kinds.reverse, 8, y, cl.LocalMemory(16), local_size=4)
    assert y.read().tolist() == [3, 2, 1, 0, 7, 6, 5, 4]


@pytest.mark.oclgrind
def test_one_buffer_may_be_two_arguments(pool, run):
    x = pool.upload(np.float32([1, 2]))
    run(built(pool.context).scale, 2, x, x, 3)
    assert x.read().tolist() == [3, 6]


@pytest.mark.oclgrind
def test_host_arrays_of_any_strides_go_through_pooled_temporaries(pool):
    program, out = built(pool.context), np.zeros((N, 2), np.int32)
    for _ in range(3):
        pool.run(program.copy, N, clmem.In(VALUES[::-1]), clmem.Out(out[:, 0]))
        pool.run(program.add, N, clmem.InOut(out[:, 1]), 2)
    assert np.array_equal(out[:, 0], VALUES[::-1])
    assert (out[:, 1] == 6).all()
    assert (pool.stats().live_bytes, pool.stats().driver_allocations) == (0, 2)


@pytest.mark.oclgrind
def test_sizes_and_offsets_reach_the_kernel_unrounded(pool, run, kinds):
    y = pool.empty((3, 3), np.int32)
    run(kinds.geometry, (6, 2, 3), y, local_size=(3, 1, 1), global_offset=(1, 0, 5))
    assert y.read().tolist() == [[6, 2, 3], [3, 1, 1], [1, 0, 5]]
    run(kinds.geometry, np.int64(7), y, local_size=1, global_offset=2)
    assert y.read().tolist() == [[7, 1, 1], [1, 1, 1], [2, 0, 0]]


@pytest.mark.oclgrind
@pytest.mark.parametrize("size", [0, (4, 0)], ids=str)
def test_a_global_size_of_zero_runs_nothing(pool, run, size):
    x, array = pool.upload(VALUES), VALUES.copy()
    run(built(pool.context).set, size, x, -1).wait()
    run(built(pool.context).set, size, clmem.Out(array), -1).wait()
    assert np.array_equal(x.read(), VALUES)
    assert np.array_equal(array, VALUES)


@pytest.mark.oclgrind
def test_a_launch_goes_to_the_queue_that_its_buffers_share(pool, run, make_queue):
    other, copy = make_queue(), built(pool.context).copy
    x, y = pool.upload(VALUES, queue=other), pool.empty(N, np.int32, queue=other)
    assert run(copy, N, x, y).command_queue == other
    assert run(copy, N, x, y, queue=pool.queue).command_queue == pool.queue


def test_only_const_and_constant_pointers_are_readers(pool, make_queue, make_gate, kinds):
    x, y, other = pool.upload(VALUES), pool.zeros(1, np.int32), make_queue()
    pool.finish()
    pool.run(kinds.from_constant, 1, x, y, wait_for=[make_gate()])
    pool.run(kinds.is_null, 1, x, y)
    assert np.array_equal(x.read(queue=other), VALUES)
    pool.run(kinds.untyped, 1, x)
    event = x.read_async(pool.host.empty(N, np.int32), queue=other)
    let_overtake(other)
    assert not has_ended(event)


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_a_plain_pyopencl_kernel_runs_and_keeps_its_own_arguments(pool):
    kernel = cl.Kernel(cl.Program(pool.context, SOURCE).build(cache_dir=False), "add")
    theirs, ours = cla.to_device(pool.queue, VALUES), pool.upload(VALUES)
    kernel.set_args(theirs.data, np.int32(1))
    pool.run(kernel, N, ours, np.int32(2))
    cl.enqueue_nd_range_kernel(pool.queue, kernel, (N,), None)
    assert np.array_equal(ours.read(), VALUES + 2)
    assert np.array_equal(theirs.get(), VALUES + 1)


def test_pyopencl_images_and_samplers(pool):
    if not pool.queue.device.image_support:
        pytest.skip("the device has no images")
    pixels, y = np.arange(8, dtype=np.float32).reshape(1, 2, 4), pool.empty(4, np.float32)
    rgba = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    image = cl.create_image(pool.context, flags, rgba, (2, 1), hostbuf=pixels)
    clamp = cl.addressing_mode.CLAMP_TO_EDGE
    sampler = cl.Sampler(pool.context, False, clamp, cl.filter_mode.NEAREST)
    pool.run(built(pool.context, SAMPLE).sample, 1, image, sampler, y)
    assert y.read().tolist() == [4, 5, 6, 7]


def test_host_memory_behind_a_pyopencl_buffer_lives_until_the_kernel_ends(pool, make_gate):
    array, y, gate = VALUES.copy(), pool.empty(N, np.int32), make_gate()
    flags, alive = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, weakref.ref(array)
    x = cl.Buffer(pool.context, flags, hostbuf=array)
    pool.run(built(pool.context).copy, N, x, y, wait_for=[gate])
    del x, array
    assert alive() is not None
    open_gate(gate)
    assert np.array_equal(y.read(), VALUES)
    assert eventually(lambda: alive() is None)


def test_svm_lives_until_the_kernel_ends(pool, make_gate, needs_svm):
    array, y, gate = cl.csvm_empty(pool.context, N, np.int32), pool.empty(N, "i4"), make_gate()
    alive = weakref.ref(array)
    pool.run(built(pool.context).set, N, cl.SVM(array), 7, wait_for=[gate])
    pool.run(built(pool.context).copy, N, cl.SVM(array), y)
    del array
    assert alive() is not None
    open_gate(gate)
    assert (y.read() == 7).all()
    assert eventually(lambda: alive() is None)
    pool.run(built(pool.context).set, N, y, 8)  # A buffer in the place of the freed pointer.
    assert (y.read() == 8).all()
    other = cl.SVM(cl.csvm_empty(pool.context, 1024 * N, np.int32))
    pool.run(built(pool.context).set, N, other, 9)
    pool.run(built(pool.context).copy, N, other, y)
    assert (y.read() == 9).all()


def test_a_pyopencl_arrays_events_are_honoured_and_added_to(pool, make_gate):
    array, gate = cla.to_device(pool.queue, VALUES), make_gate()
    skip = pool.alignment // VALUES.itemsize
    array.add_event(gate)
    event = pool.run(built(pool.context).set, N - skip, array[skip:], -1)
    let_overtake(pool.queue)
    assert not has_ended(event)
    assert event in array.events
    open_gate(gate)
    assert np.array_equal(array.get(), np.where(skip > VALUES, VALUES, -1))


@pytest.mark.oclgrind
def test_a_kernel_with_no_parameters_runs_and_takes_no_argument(pool, run, kinds):
    run(kinds.nothing, 4)
    run(kinds.nothing, 4, local_size=2)
    pool.finish()
    with pytest.raises(clmem.ArgumentError, match=r"nothing\(\) takes 0 arguments"):
        run(kinds.nothing, 4, 1)
