"""Size classes, best fit and eviction, with no device."""

import random
from collections import deque
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from clmem.diagnostics.traces.models import UNLIMITED, ClmemModel, PyopenclModel
from clmem.diagnostics.traces.reader import read_trace
from clmem.diagnostics.traces.replay import replay
from clmem.engine import Block, Cache, FreeList, size_class
from clmem.errors import ArgumentError
from clmem.sizes import parse_size, round_up
from clmem.units import format_size

TRACES = Path(__file__).parents[2] / "benchmarks" / "traces"
NAMES = ["boxtree_fmm", "cg_poisson", "grow_concat", "image_cle"]
MiB = 1 << 20
# A request may take a block up to this many times its size.
SLACK = 6


def trace(name):
    return read_trace(TRACES / f"{name}.csv", pytest.fail)


class Program:
    """Makes the same requests of clmem's policy and of pyopencl's, and checks the books."""

    def __init__(self, limit=UNLIMITED):
        self.clmem, self.pyopencl = ClmemModel(limit), PyopenclModel()
        self.cache = self.clmem.cache
        self._numbers = count()

    def allocate(self, nbytes):
        buffer = next(self._numbers), int(nbytes)
        assert self.clmem.allocate(*buffer)
        self.pyopencl.allocate(*buffer)
        cache = self.cache
        assert cache.requested <= cache.live <= cache.reserved <= cache.limit
        assert cache.pending() == 0
        return buffer

    def free(self, *buffers):
        for buffer in buffers:
            self.clmem.free(*buffer)
            self.pyopencl.free(*buffer)

    def use(self, *sizes):
        self.free(*[self.allocate(nbytes) for nbytes in sizes])

    def use_image(self, nbytes, kind):
        block = self.cache.serve_without_device(nbytes, kind)
        assert (block.capacity, block.kind) == (nbytes, kind)
        self.cache.release_without_device(block)

    def settles(self, run_round, rounds=8):
        """Return whether a loop makes no driver call after `rounds` rounds."""
        calls = []
        for _ in range(rounds + 4):
            run_round()
            calls.append((self.cache.driver_allocations, self.cache.driver_releases))
        return calls[-1] == calls[rounds - 1]


def any_size(rng, least, most):
    """Return a size that is as likely to be in one doubling as in another."""
    return int(least * (most / least) ** rng.random())


def churn(program, rng, most_live=30):
    live = []
    for _ in range(2000):
        live.append(program.allocate(any_size(rng, 1000, 16 * MiB)))
        if len(live) > most_live:
            program.free(live.pop(rng.randrange(len(live))))
    program.free(*live)


def appending(program, rng):
    array = program.allocate(10_000)
    for _ in range(500):
        extra = program.allocate(rng.randint(1000, 100_000))
        old, array = array, program.allocate(array[1] + extra[1])
        program.free(old, extra)
    program.free(array)


def filtering(program, rng):
    array = program.allocate(100 * MiB)
    while array[1] > 1000:
        mask = program.allocate(array[1] // 4)
        old, array = array, program.allocate(array[1] * rng.uniform(0.9, 1))
        program.free(old, mask)
    program.free(array)


def pyramids(program, rng):
    for _ in range(60):
        nbytes, levels = any_size(rng, MiB, 64 * MiB), []
        while nbytes > 1000:
            blurred = program.allocate(nbytes)
            nbytes //= 4
            levels.append(program.allocate(nbytes))
            program.free(blurred)
        program.free(*levels)


def streaming(program, rng):
    waiting = deque()
    for _ in range(2000):
        waiting.append(program.allocate(rng.lognormvariate(13, 1)))
        if len(waiting) > 16:
            program.free(waiting.popleft())
    program.free(*waiting)


def growing_batches(program, rng):
    """Mix sizes that drift with sizes that are fixed."""
    layers = [(any_size(rng, 256, 16384), any_size(rng, 1000, 4 * MiB)) for _ in range(4)]
    weights, batch = [program.allocate(fixed) for _, fixed in layers], 16
    for _ in range(120):
        batch += rng.randint(0, 2 + batch // 12)
        outputs = [program.allocate(batch * row) for row, _ in layers]
        for row, fixed in layers:
            program.use(batch * row, fixed)
            program.free(outputs.pop())
    program.free(*weights)


def small_sizes(program, rng):
    live = []
    for _ in range(1500):
        live.append(program.allocate(any_size(rng, 4, 4096)))
        if len(live) > 30:
            program.free(live.pop(rng.randrange(len(live))))
    program.free(*live)


WORKLOADS = [churn, appending, filtering, pyramids, streaming, growing_batches, small_sizes]


def one_round(program, seed):
    """Run phases of unrelated sizes, each of which leaves a result until the round ends."""
    rng, results = random.Random(seed), []
    for _ in range(rng.randint(2, 6)):
        scale = any_size(rng, 1000, 32 * MiB)
        buffers = [program.allocate(scale * rng.uniform(0.3, 1)) for _ in range(rng.randint(1, 12))]
        rng.shuffle(buffers)
        results.append(buffers.pop())
        program.free(*buffers)
    program.free(*results)


class TestSizes:
    def test_there_are_four_classes_in_each_doubling(self):
        assert {size_class(n) for n in range(1025, 2049)} == {1280, 1536, 1792, 2048}

    def test_powers_of_two_stay_exact(self):
        assert all(size_class(1 << power) == 1 << power for power in range(60))

    def test_a_class_holds_its_size_and_wastes_under_a_quarter(self):
        rng = random.Random(0)
        for nbytes in [*range(1, 600), *(any_size(rng, 1, 1 << 59) for _ in range(2000))]:
            capacity = size_class(nbytes)
            assert 0 <= 4 * (capacity - nbytes) < nbytes
            assert size_class(capacity) == capacity

    @pytest.mark.parametrize(
        ("value", "nbytes"),
        [
            (0, 0),
            (np.int64(7), 7),
            (2e9, 2 * 10**9),
            ("512", 512),
            ("512MiB", 512 * MiB),
            (" 2 GB ", 2 * 10**9),
            ("1.5kib", 1536),
            ("4.35 MB", 4_350_000),
        ],
    )
    def test_parse_size(self, value, nbytes):
        assert parse_size(value, "limit") == nbytes

    @pytest.mark.parametrize(
        "value", [-1, 1.5, float("nan"), float("inf"), True, None, "", "MiB", "-1MB", "1,5 GB"]
    )
    def test_parse_size_blames_the_parameter(self, value):
        with pytest.raises(ArgumentError, match="limit=.* is not a size"):
            parse_size(value, "limit")

    @pytest.mark.parametrize(
        ("nbytes", "text"), [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), (16 * MiB, "16 MiB")]
    )
    def test_format_size(self, nbytes, text):
        assert format_size(nbytes) == text

    def test_round_up(self):
        assert [round_up(n, 128) for n in (0, 1, 128, 129)] == [0, 128, 128, 256]


class TestFreeList:
    @staticmethod
    def listing(*blocks):
        free_list = FreeList()
        for block in blocks:
            free_list.add(block)
        return free_list

    def test_best_fit_is_the_smallest_block_in_range(self):
        free_list = self.listing(Block(400), Block(100), Block(200))
        assert free_list.best_fit(101, 1000).capacity == 200
        assert free_list.best_fit(200, 200).capacity == 200
        assert free_list.best_fit(201, 399) is None
        assert free_list.best_fit(401, 1000) is None

    def test_equal_blocks_come_newest_first_unless_asked(self):
        old, new = Block(100), Block(100)
        free_list = self.listing(old, new)
        assert free_list.best_fit(100, 100) is new
        assert free_list.best_fit(100, 100, oldest=True) is old

    def test_an_image_serves_only_its_own_kind(self):
        image = Block(100, kind=1)
        free_list = self.listing(image, Block(200))
        assert free_list.best_fit(100, 100) is None
        assert free_list.best_fit(100, 200, 2) is None
        assert free_list.best_fit(100, 100, 1) is image

    def test_a_removed_block_is_neither_found_nor_counted(self):
        small, large = Block(100), Block(200)
        free_list = self.listing(small, large)
        free_list.remove(small)
        assert free_list.best_fit(1, 1000) is large
        assert (free_list.blocks(), free_list.count, free_list.nbytes) == ([large], 1, 200)

    def test_a_block_is_on_one_list_at_a_time(self):
        blocks = [Block(100) for _ in range(3)]
        first, second = self.listing(*blocks), self.listing(blocks[1], blocks[1])
        assert (first.blocks(), second.blocks()) == (blocks[::2], [blocks[1]])
        assert (first.nbytes, second.nbytes) == (200, 100)


class TestReuse:
    def test_a_larger_block_is_taken_only_within_the_slack(self):
        program = Program()
        program.use(*[MiB] * 10)
        program.use(MiB // 2)
        assert program.cache.driver_allocations == 10
        program.use(MiB // (SLACK + 1))
        assert program.cache.driver_allocations == 11

    @pytest.mark.parametrize("name", NAMES)
    def test_recorded_programs_stay_near_their_live_peak(self, name):
        result = replay(trace(name))
        assert result.clmem.peak_reserved <= 1.4 * result.peak_live
        assert result.clmem.model.driver_allocations <= result.pyopencl.model.driver_allocations

    @pytest.mark.parametrize("seed", range(5))
    @pytest.mark.parametrize("workload", WORKLOADS)
    def test_synthetic_programs_stay_near_their_live_peak(self, workload, seed):
        program = Program()
        workload(program, random.Random(seed))
        assert program.cache.peak_reserved <= 1.4 * program.cache.peak_requested
        assert program.cache.driver_allocations <= program.pyopencl.driver_allocations

    @pytest.mark.parametrize("seed", range(50))
    def test_a_loop_ends_up_with_no_driver_calls(self, seed):
        program, calls = Program(), []
        for _ in range(30):
            one_round(program, seed)
            calls.append((program.cache.driver_allocations, program.cache.driver_releases))
        assert calls[-1] == calls[7]

    @pytest.mark.parametrize("name", NAMES)
    def test_a_whole_program_in_a_loop_ends_up_with_no_driver_calls(self, name):
        model, operations, calls = ClmemModel(), list(trace(name)), []
        for _ in range(10):
            for operation in operations:
                step = model.allocate if operation.allocates else model.free
                step(operation.id, operation.nbytes)
            calls.append(model.driver_allocations)
        assert calls[-1] == calls[7]

    @pytest.mark.parametrize("seed", range(10))
    def test_drift_after_a_loop_strands_nothing(self, seed):
        program = Program()
        for _ in range(10):
            one_round(program, seed)
        nbytes = program.cache.peak_requested // 20
        for _ in range(3000):
            nbytes += nbytes // 1000 + 1
            program.use(nbytes, nbytes)
        assert program.cache.reserved <= 1.4 * program.cache.peak_requested


class TestBudget:
    @pytest.mark.parametrize("seed", range(3))
    @pytest.mark.parametrize("name", NAMES)
    def test_scaled_programs_stay_near_their_live_peak(self, name, seed):
        program, live, factor = Program(), {}, random.Random(seed).uniform(0.3, 5)
        for operation in trace(name):
            if operation.nbytes and operation.allocates:
                live[operation.id] = program.allocate(operation.nbytes * factor + 1)
            elif operation.nbytes:
                program.free(live.pop(operation.id))
        assert program.cache.peak_reserved <= 1.4 * program.cache.peak_requested
        assert program.cache.driver_allocations <= program.pyopencl.driver_allocations

    def test_small_requests_in_large_blocks_leave_room_for_the_peak(self):
        program = Program()
        program.use(*[MiB] * 20)
        for nbytes in [MiB // 5] * 20 + [MiB + 1] * 16:
            program.allocate(nbytes)
        assert program.cache.peak_reserved <= 1.4 * program.cache.peak_requested

    def test_old_small_blocks_stay_when_a_large_one_must_go_anyway(self):
        program = Program()
        program.use(*[4096] * 100)
        for _ in range(5000):
            program.use(8 * MiB)
        program.use(10 * MiB)
        assert program.cache.driver_releases == 1


class TestLoops:
    @pytest.mark.parametrize("kinds", [2, 3, 50, 3000])
    def test_images_of_one_byte_size_settle(self, kinds):
        program = Program()

        def run_round():
            for kind in range(kinds):
                program.use_image(1080 * 1920 * 4, 1 + kind)

        assert program.settles(run_round, rounds=4)

    @pytest.mark.parametrize("shuffled", [False, True])
    @pytest.mark.parametrize("length", [30, 300, 3000])
    @pytest.mark.parametrize("seed", range(2))
    def test_many_sizes_settle(self, seed, length, shuffled):
        program, rng = Program(), random.Random(seed)
        sizes = [any_size(rng, 100, 16 * MiB) for _ in range(length)]

        def run_round():
            if shuffled:
                rng.shuffle(sizes)
            for nbytes in sizes:
                program.use(nbytes)

        assert program.settles(run_round)

    @pytest.mark.parametrize("seed", range(30))
    def test_sizes_that_only_just_fit_under_the_limit_settle(self, seed):
        rng = random.Random(seed)
        steps = [[any_size(rng, MiB // 8, 16 * MiB)] * rng.randint(1, 4) for _ in range(4)]
        image = any_size(rng, MiB // 8, 16 * MiB)
        program = Program(sum(map(sum, steps)) + image)
        program.use(*[3000] * 100)

        def run_round():
            program.use_image(image, 1)
            for sizes in steps:
                program.use(*sizes)

        assert program.settles(run_round)

    @pytest.mark.parametrize("buffers", [1, 2, 5])
    @pytest.mark.parametrize("spread", [2, 4])
    def test_random_sizes_within_bounds_settle(self, spread, buffers):
        program, rng = Program(), random.Random(0)

        def run_round():
            for _ in range(200):
                program.use(*[rng.randint(400_000 // spread, 400_000)] * buffers)

        assert program.settles(run_round)
        assert program.cache.peak_reserved <= 1.4 * program.cache.peak_requested

    def test_new_images_after_a_loop_strand_nothing(self):
        program = Program()
        for kind in list(range(20)) * 10:
            program.use_image(MiB, 1 + kind)
        looping = program.cache.reserved
        for kind in range(20):
            program.use_image(MiB, 100 + kind)
        assert program.cache.peak_reserved <= looping + MiB
        assert program.cache.reserved <= 1.4 * MiB


class TestLeastBlock:
    def test_small_requests_share_a_block_of_64_bytes(self):
        program = Program()
        for nbytes in range(1, 65):
            program.use(nbytes)
        assert (program.cache.reserved, program.cache.driver_allocations) == (64, 1)

    def test_a_tight_limit_gives_an_exact_block_that_is_not_cached(self):
        program = Program(100)
        buffer = program.allocate(10)
        assert program.cache.reserved == 10
        program.free(buffer)
        assert (program.cache.reserved, program.cache.driver_releases) == (0, 1)

    def test_many_single_bytes_fit_with_no_squeeze(self):
        cache = Cache(MiB, MiB)
        assert all(cache.serve_without_device(1) for _ in range(100_000))
        assert cache.driver_releases == 0


class TestLimit:
    @pytest.mark.parametrize("name", NAMES)
    def test_a_trace_fits_in_exactly_its_live_peak(self, name):
        peak = max(operation.live for operation in trace(name))
        run = replay(trace(name), peak).clmem
        assert (run.ran_out_at, run.peak_reserved) == (None, peak)
        assert replay(trace(name), peak - 1).clmem.ran_out_at.live == peak

    @pytest.mark.parametrize("workload", WORKLOADS)
    def test_rounding_and_slack_never_cause_a_failure(self, workload):
        free = Program()
        workload(free, random.Random(0))
        limited = Program(free.cache.peak_requested)
        workload(limited, random.Random(0))
        assert limited.cache.peak_reserved == limited.cache.limit
        stats = limited.cache.stats()
        assert (stats.requested_bytes, stats.live_bytes, stats.pending_bytes) == (0, 0, 0)
        evicted = limited.cache.evict(0)
        assert sum(block.capacity for block in evicted) == stats.reserved_bytes
        assert len(evicted) == stats.driver_allocations - stats.driver_releases

    def test_a_refused_request_changes_nothing(self):
        program = Program(10 * MiB)
        program.allocate(4 * MiB)
        program.use(2 * MiB)
        before = program.cache.stats()
        assert program.cache.serve_without_device(6 * MiB + 1) is None
        assert program.cache.stats() == before

    def test_capacity_stops_at_the_largest_allocation(self):
        cache = Cache(limit=1000 * MiB, largest=9 * MiB)
        assert cache.serve_without_device(8 * MiB + 1).capacity == 9 * MiB
        assert cache.serve_without_device(9 * MiB + 1) is None
