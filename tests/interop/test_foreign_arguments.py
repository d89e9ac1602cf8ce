"""pyopencl's own buffers, arrays, images, samplers and SVM are arguments of ``run``."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.array as cla
import pyopencl.tools
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..hazards import (
    COUNT,
    DATA,
    NBYTES,
    contents,
    fill,
    give_time,
    lend_data,
    plain_builds,
    scribble,
)
from ..hazards import plain_buffer as plain
from ..launching import built
from ..support import SOURCE, eventually, has_ended, open_gate
from ..table import REAL, intercept

SAMPLE = """
kernel void sample(read_only image2d_t image, sampler_t sampler, global float4 *y) {
    y[get_global_id(0)] = read_imagef(image, sampler, (int2)(get_global_id(0), 0));
}
"""
COPY = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR


@pytest.fixture
def program(pool):
    return pool.build(SOURCE)


def test_a_use_host_ptr_buffer_lives_until_its_kernel_ends(pool, program, make_gate):
    host, gate, y = DATA.copy(), make_gate(), pool.empty(COUNT, np.int32)
    x = cl.Buffer(pool.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    pool.run(program.copy, COUNT, x, y, wait_for=[gate])
    alive = weakref.ref(host)
    del x, host
    gc.collect()
    assert alive() is not None
    open_gate(gate)
    assert_array_equal(y.read(), DATA)
    assert eventually(lambda: alive() is None)


@pytest.mark.oclgrind
def test_plain_and_lent_buffers_go_together(pool, program):
    y = plain(pool.context)
    pool.run(program.copy, 64, lend_data(pool), y)
    assert_array_equal(contents(pool.queue, y)[:64], DATA[:64])


def test_a_released_lent_buffer_is_refused(pool, program):
    y = pool(NBYTES)
    y.release()
    with pytest.raises(clmem.ReleasedError, match="'y'"):
        pool.run(program.set, COUNT, y, 1)


def test_a_released_plain_buffer_is_not_needed_once_it_is_enqueued(pool, program):
    x, y = cl.Buffer(pool.context, COPY, hostbuf=DATA), pool.empty(COUNT, np.int32)
    pool.run(program.copy, COUNT, x, y)
    x.release()
    assert_array_equal(y.read(), DATA)


@pytest.mark.parametrize("lender", ["this pool", "another pool", "MemoryPool"])
def test_a_pooled_array_dropped_behind_its_kernel_is_not_reused(
    pool, make_pool, program, make_queue, make_gate, lender
):
    first, gate, y = make_queue(), make_gate(), pool.empty(COUNT, np.int32)
    if lender == "MemoryPool":
        allocator = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(first))
    else:
        allocator = pool if lender == "this pool" else make_pool(first)
    x = cla.to_device(first, DATA, allocator=allocator)
    pool.add_queue(first)
    pool.run(program.copy, COUNT, x, y, queue=pool.queue, wait_for=[gate])
    del x
    _new, scribbled = scribble(allocator, first)
    open_gate(gate)
    assert_array_equal(y.read(), DATA)
    scribbled.wait()


@pytest.mark.oclgrind
@pytest.mark.parametrize("is_lent", [False, True], ids=["plain", "lent"])
@pytest.mark.parametrize("is_aligned", [True, False], ids=["aligned", "unaligned"])
def test_an_array_is_passed_from_its_offset(pool, program, is_aligned, is_lent):
    step = pool.alignment // 4 if is_aligned else 7
    array = cla.to_device(pool.queue, DATA[: 3 * step], allocator=pool if is_lent else None)
    pool.run(program.copy, step, array[:step], array[2 * step :])
    pool.run(program.add, step, array[step:], 1000)
    assert_array_equal(array.get(), [*DATA[:step], *DATA[step : 2 * step] + 1000, *DATA[:step]])


def test_an_array_on_a_sub_region_is_passed_from_its_offset(pool, program):
    step, buffer = pool.alignment // 4, lend_data(pool)
    array = cla.Array(pool.queue, 2 * step, np.int32, data=buffer[pool.alignment :])
    y = pool.empty(step, np.int32)
    pool.run(program.copy, step, array[step:], y)
    assert_array_equal(y.read(), DATA[2 * step : 3 * step])


def test_an_array_that_the_kernel_would_misread_is_refused(pool, program):
    array, step = cla.to_device(pool.queue, DATA), pool.alignment // 4
    for argument, message in [
        (array[::2], "not contiguous"),
        (array.view(np.float32), "float32"),
    ]:
        with pytest.raises(clmem.ArgumentError, match=message):
            pool.run(program.set, 1, argument, 1)
    with pytest.raises(clmem.ArgumentError, match="overlap"):
        pool.run(program.copy, 1, array, array[step:])
    assert_array_equal(array.get(), DATA)


def test_memory_of_another_context_is_refused(pool, program):
    queue = cl.CommandQueue(other_context := cl.Context([pool.queue.device]))
    for argument in (plain(other_context), cla.empty(queue, 4, np.int32)):
        with pytest.raises(clmem.ArgumentError, match="another context"):
            pool.run(program.set, 1, argument, 1)


def test_an_empty_array_and_none_are_null_pointers(pool):
    source = "kernel void is_null(global int *x, global int *y) { *y = !x; }"
    for argument in (None, cla.empty(pool.queue, 0, np.int32)):
        y = pool.zeros(1, np.int32)
        pool.run(pool.build(source).is_null, 1, argument, y)
        assert y.read() == 1


def test_the_launch_goes_to_the_arrays_queue(pool, program, make_queue):
    array = cla.to_device(make_queue(), DATA)
    assert pool.run(program.add, COUNT, array, 1).command_queue == array.queue
    with pytest.raises(clmem.ArgumentError, match="queue="):
        pool.run(program.copy, COUNT, array, pool.empty(COUNT, np.int32))
    assert pool.run(program.add, COUNT, array.with_queue(None), 1).command_queue == pool.queue
    assert_array_equal(array.get(), DATA + 2)


def test_an_arrays_events_are_waited_for_and_added_to(pool, program, make_queue, make_gate):
    array, gate = cla.to_device(make_queue(), DATA), make_gate()
    array.add_event(fill(array.queue, array.data, 5, [gate]))
    event = pool.run(program.add, COUNT, array[:], 1, queue=pool.queue)
    assert event in array.events
    give_time(event)
    open_gate(gate)
    assert (array.get() == 6).all()


def test_a_launch_comes_after_all_on_its_array_s_own_queue(make_pool, make_queue, make_gate):
    pool = make_pool(check=False)
    for queue in (make_queue(), make_queue(out_of_order=True)):
        x, y = cla.to_device(queue, np.zeros(4, np.int32)), pool.zeros(4, np.int32)
        gate = make_gate()
        cl.enqueue_fill_buffer(queue, x.data, np.int32(2), 0, x.nbytes, wait_for=[gate])
        on = pool.queue if not queue.properties else queue
        launch = pool.run(built(pool.context).copy, 4, x, y, queue=on)
        on.flush()
        assert not eventually(lambda event=launch: has_ended(event), 0.1)
        open_gate(gate)
        assert y.read().tolist() == [2] * 4


def test_many_launches_on_an_array_neither_wait_nor_pile_up_events(
    make_pool, make_queue, make_gate
):
    pool, gate = make_pool(make_queue(out_of_order=True), check=False), make_gate()
    add, array = pool.build(SOURCE).add, cla.to_device(pool.queue, DATA)
    array.add_event(gate)
    for _ in range(100):
        pool.run(add, COUNT, array, 1)
    assert len(array.events) < 20
    open_gate(gate)
    assert_array_equal(array.get(), DATA + 100)


@pytest.mark.oclgrind
def test_an_image_and_a_sampler_may_be_dropped_at_once(pool):
    if not pool.queue.device.image_support:
        pytest.skip("The device has no images.")
    pixels = np.arange(8, dtype=np.float32).reshape(1, 2, 4)
    rgba = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    image = cl.create_image(pool.context, COPY, rgba, (2, 1), hostbuf=pixels)
    clamping = cl.addressing_mode.CLAMP_TO_EDGE
    sampler = cl.Sampler(pool.context, False, clamping, cl.filter_mode.NEAREST)
    sample, y = pool.build(SAMPLE).sample, pool.empty((3, 4), np.float32)
    with pytest.raises(clmem.ArgumentError, match="pyopencl.Sampler"):
        pool.run(sample, 3, image, 0, y)
    with pytest.raises(clmem.ArgumentError, match="got Image"):
        pool.run(sample, 3, image, sampler, image)
    pool.run(sample, 3, image, sampler, y)
    del image, sampler
    assert_array_equal(y.read(), pixels[0, [0, 1, 1]])


@pytest.mark.usefixtures("needs_svm")
def test_svm_lives_until_its_kernel_ends(pool, program, make_gate):
    shared, gate = cl.csvm_empty(pool.context, COUNT, np.int32), make_gate()
    cl.enqueue_copy(pool.queue, cl.SVM(shared), DATA)
    y, alive = pool.empty(COUNT, np.int32), weakref.ref(shared)
    pool.run(program.copy, COUNT, cl.SVM(shared), y, wait_for=[gate])
    del shared
    gc.collect()
    assert alive() is not None
    open_gate(gate)
    assert_array_equal(y.read(), DATA)
    assert eventually(lambda: alive() is None)


@pytest.mark.usefixtures("needs_svm")
def test_an_array_in_svm_is_passed_whole(pool, program):
    allocator = cl.tools.SVMAllocator(pool.context, queue=pool.queue)
    array = cla.to_device(pool.queue, DATA, allocator=allocator)
    pool.run(program.add, COUNT, array, 1)
    with pytest.raises(clmem.ArgumentError, match="no sub-regions"):
        pool.run(program.add, 1, array[pool.alignment :], 1)
    assert_array_equal(array.get(), DATA + 1)


def test_an_image_of_the_wrong_dimension_is_refused(pool):
    if not pool.queue.device.image_support:
        pytest.skip("The device has no images.")
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    image = cl.create_image(pool.context, cl.mem_flags.READ_ONLY, form, (4, 4, 4))
    sampler = cl.Sampler(pool.context, False, cl.addressing_mode.NONE, cl.filter_mode.NEAREST)
    with pytest.raises(clmem.ArgumentError, match="'image'.*image2d_t.*image3d"):
        pool.run(pool.build(SAMPLE).sample, 1, image, sampler, pool.zeros(4, np.float32))


@pytest.mark.parametrize("is_lent", [False, True], ids=["plain", "lent"])
def test_a_raw_buffer_beside_an_offset_array_of_it_is_refused(pool, program, is_lent):
    array = cla.to_device(pool.queue, DATA, allocator=pool if is_lent else None)
    tail = array[pool.alignment // 4 :]
    for pair in ((array.data, tail), (tail, array.data)):
        with pytest.raises(clmem.ArgumentError, match="overlap"):
            pool.run(program.copy, 1, *pair)
    assert_array_equal(array.get(), DATA)


def test_an_event_whose_queue_was_dropped_can_be_waited_for(pool, program, make_queue, make_gate):
    x, y, gate = plain(pool.context), pool.empty(COUNT, np.int32), make_gate()
    filled = fill(make_queue(), x, 9, [gate])
    pool.run(program.copy, COUNT, x, y, wait_for=[filled])
    open_gate(gate)
    assert (y.read() == 9).all()


@plain_builds
def test_launches_follow_each_other_on_an_array_that_other_code_is_still_writing(make_pool):
    pool = make_pool(check=False)
    array, add = pyopencl.array.zeros(pool.queue, 1 << 22, np.int32), pool.build(SOURCE).add
    for _ in range(10):
        array += 1
        pool.run(add, 8, array, 1)
        add(8, array, 1)
    assert array.get()[[0, -1]].tolist() == [30, 10]


def test_an_event_that_an_array_gains_during_a_launch_stays(pool):
    array, later = pyopencl.array.zeros(pool.queue, 8, np.int32), cl.enqueue_marker(pool.queue)

    def launch(*arguments):
        array.events.append(later)
        return REAL["clEnqueueNDRangeKernel"](*arguments)

    with intercept(clEnqueueNDRangeKernel=launch):
        event = pool.run(built(pool.context).add, 8, array, 1)
    assert array.events == [later, event]
