"""Free ranges split and merge, with no device."""

import itertools
import random

import pytest

from clmem.extents import FreeRanges, gaps


def test_a_request_is_cut_from_the_smallest_range_that_fits():
    free = FreeRanges()
    for start, size in [(0, 50), (100, 10), (200, 30)]:
        free.give(start, size)
    assert free.take(20, 20) == (200, 20)
    assert free.take(51, 51) is None
    assert free.take(11, 40) == (0, 40)
    assert sorted(free.take(1, 99) for _ in range(3)) == [(40, 10), (100, 10), (220, 10)]
    assert free.take(1, 99) is None


@pytest.mark.parametrize("order", list(itertools.permutations([0, 10, 20])), ids=str)
def test_neighbours_merge_in_any_order(order):
    free = FreeRanges()
    for start in order:
        free.give(start, 10)
    assert [free.size_from(start) for start in (0, 10, 20)] == [30, 0, 0]
    assert free.remove(0) == 30
    assert free.take(1, 1) is None


def test_gaps_are_what_the_taken_ranges_leave():
    assert gaps(100, 50, []) == [(100, 50)]
    assert gaps(100, 50, [(100, 50)]) == []
    assert gaps(100, 50, [(130, 5), (110, 10), (120, 5)]) == [(100, 10), (125, 5), (135, 15)]


@pytest.mark.parametrize("seed", range(3))
def test_random_use_matches_a_map_of_the_bytes(seed):
    rng, free, taken, is_used = random.Random(seed), FreeRanges(), [], bytearray(1000)
    free.give(0, 1000)
    for _ in range(2000):
        if taken and rng.random() < 0.45:
            start, size = taken.pop(rng.randrange(len(taken)))
            free.give(start, size)
            is_used[start : start + size] = bytes(size)
        elif (found := free.take(least := rng.randint(1, 80), least + 5)) is None:
            assert bytes(least) not in is_used
        else:
            start, size = found
            assert least <= size <= least + 5
            assert is_used[start : start + size] == bytes(size)
            is_used[start : start + size] = b"\1" * size
            taken.append((start, size))
        assert all(free.size_from(start) == size for start, size in gaps(0, 1000, taken))
