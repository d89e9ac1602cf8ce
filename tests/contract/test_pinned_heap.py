"""The pinned heap splits and merges its ranges, as seen through ``pool.host``."""

import gc
import itertools
import random

import numpy as np
import pytest

import clmem
from clmem.engine import PinnedRange

from ..launching import address
from ..support import KiB, open_gate
from ..survival import assert_all_returns, collector_off

CHUNK = 256 * KiB


@pytest.fixture
def pool(make_pool):
    """Its one chunk is all of its limit, and free."""
    pool = make_pool(host_limit=CHUNK)
    pool.host.empty(CHUNK, np.uint8)
    with collector_off():
        yield pool


def take(pool, nbytes):
    try:
        return pool.host.empty(nbytes, np.uint8)
    except clmem.OutOfMemoryError:
        return None


def test_making_a_range_cannot_start_the_collector():
    """No lock guards the heap, so a finalizer would find it half changed."""
    assert not gc.is_tracked(PinnedRange(1))


def test_a_request_is_cut_from_the_smallest_range_that_fits(pool):
    arrays = [take(pool, size * KiB) for size in (48, 16, 8, 16, 32, 136)]
    large, small, middling = map(address, arrays[::2])
    del arrays[::2]
    assert take(pool, 49 * KiB) is None
    held = [take(pool, size * KiB) for size in (20, 40, 12)]
    assert list(map(address, held)) == [middling, large, middling + 20 * KiB]
    assert address(take(pool, 8 * KiB)) in (small, large + 40 * KiB)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_neighbours_merge_in_any_order(pool, order):
    arrays = [take(pool, CHUNK // 4) for _ in range(4)]
    start = address(arrays[0])
    for index in order:
        assert take(pool, 3 * CHUNK // 4) is None
        arrays[index] = None
    assert address(take(pool, 3 * CHUNK // 4)) == start


@pytest.mark.parametrize("seed", range(3))
def test_random_use_matches_a_map_of_the_bytes(pool, seed):
    rng, arrays, is_used = random.Random(seed), [], bytearray(CHUNK)
    base, unit = address(take(pool, CHUNK)), max(64, pool.alignment)

    def span(array):
        start = address(array) - base
        return slice(start, start + -(-array.nbytes // unit) * unit)

    def mark(array, value):
        is_used[span(array)] = bytes([value]) * (span(array).stop - span(array).start)

    for _ in range(1000):
        if arrays and rng.random() < 0.47:
            mark(arrays.pop(rng.randrange(len(arrays))), 0)
        elif (array := take(pool, nbytes := rng.randint(1, 20 * KiB))) is None:
            assert bytes(nbytes) not in is_used
        else:
            assert 0 <= span(array).start < span(array).stop <= CHUNK
            assert span(array).start % unit == 0
            assert 1 not in is_used[span(array)]
            mark(array, 1)
            arrays.append(array)
            del array
        stats = pool.host.stats()
        assert stats.requested_bytes == sum(array.nbytes for array in arrays)
        assert (stats.live_bytes, stats.idle_bytes) == (is_used.count(1), is_used.count(0))
    assert pool.host.stats().driver_allocations == 1


@pytest.mark.parametrize("seed", range(3))
def test_random_use_of_many_chunks_with_transfers_and_trims_loses_no_byte(
    make_pool, make_gate, seed
):
    pool, rng, arrays, sent, gate = make_pool(), random.Random(seed), {}, {}, make_gate()
    for turn in range(1, 256):
        arrays[turn] = pool.host.empty(int(2 ** rng.uniform(0, 21)), np.uint8)
        arrays[turn].fill(turn)
        while arrays and rng.random() < 0.47:
            value = rng.choice(list(arrays))
            assert (arrays[value] == value).all()
            if rng.random() < 0.3:
                sent[value] = pool.empty(arrays[value].shape, np.uint8)
                sent[value].write_async(arrays[value], wait_for=[gate])
            del arrays[value]
        if rng.random() < 0.1:
            pool.host.trim()
        if turn % 51 == 0:
            open_gate(gate)
            assert all((buffer.read() == value).all() for value, buffer in sent.items())
            sent, gate = {}, make_gate()
        stats = pool.host.stats()
        assert stats.requested_bytes == sum(array.nbytes for array in arrays.values())
        assert stats.live_bytes + stats.pending_bytes + stats.idle_bytes == stats.reserved_bytes
    arrays.clear()
    assert_all_returns(pool)
