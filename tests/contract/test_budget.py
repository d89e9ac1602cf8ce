"""Below the limit nothing waits, loops stop calling the driver, and nothing is off the books."""

import sys

import numpy as np
import pyopencl as cl
import pytest

from ..conftest import change_traits
from ..launching import ARRANGEMENTS, queue_pair
from ..support import KiB, MiB, books_of, eventually, open_gate
from ..survival import assert_all_returns, must_not_wait_for, start
from ..watching import watch_calls

RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)
GREY = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)
REQUESTS = {
    "buffer": lambda pool, nbytes, queue: pool.empty(nbytes, np.uint8, queue=queue),
    "zeros": lambda pool, nbytes, queue: pool.zeros(nbytes, np.uint8, queue=queue),
    "pitched": lambda pool, nbytes, queue: pool.pitched((nbytes // 4096, 4096), "u1", queue=queue),
    "image": lambda pool, nbytes, queue: pool.image((nbytes // 4096, 1024), RGBA, queue=queue),
    "lent": lambda pool, nbytes, queue: pool(nbytes),
}


@pytest.fixture(params=REQUESTS)
def take(request, context):
    if request.param == "image" and not context.devices[0].image_support:
        pytest.skip("The device has no images.")
    return REQUESTS[request.param]


@pytest.fixture(params=["as it is", "releases wait"])
def any_driver(request, monkeypatch):
    if request.param == "releases wait":
        change_traits(monkeypatch, release_waits=True)


def leave_busy(pool, nbytes, gate, is_lent):
    if is_lent:
        cl.enqueue_fill_buffer(pool.queue, pool(nbytes), b"\1", 0, nbytes, [gate])
    else:
        pool.empty(nbytes, np.uint8).fill(1, wait_for=[gate])


@pytest.mark.parametrize("victim", ["buffer", "lent"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_request_goes_over_the_budget_and_busy_victims_are_evicted_later(
    any_driver, make_pool, make_queue, make_gate, take, arrangement, victim
):
    first, second = queue_pair(make_queue, arrangement)
    pool, gate = make_pool(first, check=False), make_gate()
    pool.add_queue(second)
    leave_busy(pool, 3 * MiB, gate, victim == "lent")
    with must_not_wait_for(gate):
        held = [take(pool, nbytes, second) for nbytes in (4 * MiB, 4 * KiB, 4 * KiB)]
    books = books_of(pool)
    assert books.reserved > 1.4 * books.peak_requested
    assert books.driver_releases == 0
    open_gate(gate)
    assert eventually(lambda: books.reserved <= 1.4 * books.peak_requested)
    assert books.owned_blocks == len(held)


def test_a_growing_loop_runs_ahead_of_a_stuck_device(any_driver, make_pool, make_gate):
    pool, gate = make_pool(check=False), make_gate()
    with must_not_wait_for(gate):
        for turn in range(30):
            leave_busy(pool, int(4 * KiB * 1.25**turn), gate, is_lent=False)
    open_gate(gate)
    books = books_of(pool)
    assert eventually(lambda: books.reserved <= 1.4 * books.peak_requested)


def test_where_a_release_would_wait_even_idle_victims_stay_until_the_queues_are_idle(
    make_pool, make_queue, make_gate, monkeypatch, take
):
    change_traits(monkeypatch, release_waits=True)
    pool, gate = make_pool(check=False), make_gate()
    stuck, books = pool.empty(KiB, np.uint8, queue=make_queue()), books_of(pool)
    stuck.fill(1, wait_for=[gate])
    pool.empty(3 * MiB, np.uint8).release()
    with must_not_wait_for(gate):
        _held = take(pool, 4 * MiB, None)
    assert not eventually(lambda: books.driver_releases, seconds=0.1)
    open_gate(gate)
    assert eventually(lambda: books.reserved <= 1.4 * books.peak_requested)


def calls_once_settled(pool, run_round):
    for _ in range(12):
        run_round()
        pool.finish()
    before = pool.stats(), pool.host.stats()
    with watch_calls("clCreateBuffer", "clCreateImage") as calls:
        for _ in range(5):
            run_round()
            pool.finish()
    for old, new in zip(before, (pool.stats(), pool.host.stats()), strict=True):
        calls += ["release"] * (new.driver_releases - old.driver_releases)
    return calls


@pytest.mark.parametrize(
    "pages", [(256, 40), (1, 7, 50, 400), tuple(range(10, 200, 9))], ids=["two", "apart", "many"]
)
def test_a_loop_that_repeats_its_sizes_stops_calling_the_driver(any_driver, make_pool, take, pages):
    pool = make_pool(check=False)

    def run_round():
        for count in pages:
            take(pool, count * 4 * KiB, None).release()

    assert calls_once_settled(pool, run_round) == []


@pytest.mark.parametrize(
    "images",
    [
        [((108, 192), RGBA), ((192, 108), RGBA)],
        [((64, 64), RGBA), ((64, 64), GREY), ((4, 32, 32), RGBA)],
        [((1 << power, 4096 >> power), RGBA) for power in range(1, 12)],
    ],
    ids=["turned", "formats", "many"],
)
def test_a_loop_over_images_of_one_byte_size_and_buffers_settles(make_pool, images):
    pool = make_pool(check=False)
    if not pool.queue.device.image_support:
        pytest.skip("The device has no images.")

    def run_round():
        for shape, format in images:
            with pool.image(shape, format) as image:
                nbytes = image.nbytes
            pool.upload(np.ones(nbytes, np.uint8)).read()

    assert calls_once_settled(pool, run_round) == []


@pytest.mark.oclgrind
def test_empty_buffers_take_nothing_from_the_driver(make_pool):
    pool = make_pool(limit=KiB)
    for _ in range(2000):
        pool.empty(0, np.float32).release()
        pool.zeros((3, 0), np.uint8)
        pool.upload(np.empty(0)).read()
    assert (pool.stats().driver_allocations, pool.held_blocks) == (0, 0)
    assert pool.host.stats().driver_allocations == 0


LEFT_BEHIND = {
    "empty": lambda pool, x: pool.empty(0, np.float32).release(),
    "empty, dropped": lambda pool, x: pool.zeros((0, 5), np.float32),
    "empty, lent": lambda pool, x: pool(0),
    "empty, pinned": lambda pool, x: pool.host.empty(0, np.uint8),
    "view": lambda pool, x: x[1:].release(),
    "fill": lambda pool, x: x.fill(1),
    "write": lambda pool, x: x.write(np.ones(2, np.uint8)),
}


@pytest.mark.parametrize("call", LEFT_BEHIND)
def test_a_repeated_call_leaves_no_objects_behind(make_pool, call):
    pool = make_pool(check=False)
    x = pool.empty(2, np.uint8)

    def objects_after(turns):
        for turn in range(turns):
            LEFT_BEHIND[call](pool, x)
            if turn % 50 == 0:
                pool.queue.finish()
        return sys.getallocatedblocks()

    before = objects_after(500)
    assert objects_after(5000) < before + 2500


@pytest.mark.parametrize("kind", ["buffer", "lent"])
@pytest.mark.parametrize("nbytes", [1, 7, 33])
def test_the_limit_bounds_how_many_tiny_blocks_are_cached(make_pool, kind, nbytes):
    pool = make_pool(limit=64 * KiB, check=False)
    held = [REQUESTS[kind](pool, nbytes, None) for _ in range(min(5000, 40 * KiB // nbytes))]
    held.clear()
    pool.finish()
    stats = pool.stats()
    assert pool.held_blocks == stats.driver_allocations - stats.driver_releases
    assert 64 * pool.held_blocks <= 64 * KiB


@pytest.mark.parametrize("call", ["upload", "write"])
@pytest.mark.parametrize("nbytes", [4, 4 * KiB, 64 * KiB])
def test_small_uploads_run_ahead_only_as_far_as_the_host_limit(make_pool, make_gate, call, nbytes):
    limit = 16 * max(nbytes, KiB)
    pool, gate = make_pool(host_limit=limit, check=False), make_gate()
    pool.host.empty(limit, np.uint8)
    cl.enqueue_barrier(pool.queue, wait_for=[gate])
    array, buffers = np.empty(nbytes // 4, np.int32), []

    def send_all():
        for turn in range(300):
            array.fill(turn)
            if call == "upload":
                buffers.append(pool.upload(array))
            else:
                buffers.append(pool.empty(array.shape, array.dtype))
                buffers[-1].write(array)

    sender = start(send_all)
    assert eventually(lambda: pool.host.stats().pending_bytes == limit)
    assert not eventually(sender.done, seconds=0.1)
    assert len(buffers) <= limit // nbytes + 1
    open_gate(gate)
    sender.result(60)
    assert all((buffer.read() == turn).all() for turn, buffer in enumerate(buffers))
    assert pool.host.stats().peak_reserved_bytes == limit
    buffers.clear()
    assert_all_returns(pool)


def test_staging_for_a_device_that_shares_memory_maps_nothing(make_pool, monkeypatch):
    change_traits(monkeypatch, has_own_memory=False)
    pool = make_pool()
    with watch_calls("clEnqueueMapBuffer") as calls:
        pool.upload(np.ones(KiB, np.uint8))
    assert pool.host.stats().reserved_bytes and not calls
