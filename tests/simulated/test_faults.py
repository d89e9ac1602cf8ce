"""A refused driver call, Ctrl-C or the pool's closing, at each point of short programs in turn."""

import contextlib
import gc
import itertools

import numpy as np
import pytest

import clmem
from clmem.background.visits import visit
from clmem.pool import engine_of

from ..model import EFFORT
from ..support import KiB, MiB
from ..table import NO_MEMORY, intercept
from .troubles import Closing, ClosingHandler, Interrupt, Refusal
from .world import DISCRETE, SHARED, SimulatedModel, World

INVALID_VALUE = -30
# Leaves blocks busy, live and released, for the program to meet.
BEFORE = "upload replace_while_busy fill"
# Takes over whatever the program has let go of.
AFTER = "upload zeros host_array lend"
PROGRAMS = {
    "allocate": "zeros upload release empty scope pitched image",
    "launch": "run_in_place run_in_place run_copy run_with_host_arrays run_in_place",
    "transfer": "write write_async read_async host_array read write_async host_array",
    "reshape": "view copy_from resize resize drop fill",
    "lend": "lend drop lend add_queue borrow release lend view borrow run_while_borrowed",
    "tidy": "release trim offer_to_hook host_array stats report finish",
    "spill": "scope scope scope run_copy read write fill run_copy resize host_array borrow scope",
    "tiles": "change_tile change_tile copy_tile change_tile image copy_image change_tile",
}
SETUPS = [
    {"queues": 1},
    {"queues": 3},
    {"queues": 2, "limit": 6 * KiB},
    {"queues": 1, "out_of_order": True},
]


class TroubledModel(SimulatedModel):
    def begin_step(self):
        super().begin_step()
        self.expect_wait()

    def judge_shortage(self, error):
        assert self.limit, f"One refusal is no reason to give up: {error}"


def play(model, steps, seed, trouble=None):
    for number, operation in enumerate(steps.split()):
        if trouble is None:
            model.perform(operation, f"{seed} {number}")
        else:
            trouble.attempt(model.world, model.perform, operation, f"{seed} {number}")


def new_model(world, program, seed, cls=TroubledModel):
    settings = {"limit": 3 * KiB, "spill": True} if program == "spill" else {}
    return cls(world, **SETUPS[seed % len(SETUPS)] | settings)


def run_program(trouble, kind, program, seed):
    with World(kind, seed) as world:
        model = new_model(world, program, seed)
        play(model, BEFORE, seed)
        play(model, PROGRAMS[program], seed, trouble)
        gc.collect()
        play(model, AFTER, seed)
        model.close()


def open_and_close(trouble, kind):
    pools = []

    def build():
        pools.append(world.pool(host_limit=16 * KiB))
        with contextlib.suppress(clmem.BuildError):
            pools[0].build("kernel void set(global int *y, int value) {}")

    with World(kind) as world:
        world.eagerness = 0.5
        trouble.attempt(world, build)
        for pool in pools:
            queues = (None, world.queue(out_of_order=True))
            buffers = [pool.empty(256, np.int32, queue=queue) for queue in queues]
            for buffer in buffers:
                buffer.write_async(pool.host.zeros(256, np.int32))
            buffers.pop().release()
            trouble.attempt(world, pool.close)
            pool.close()
            assert pool.stats().reserved_bytes == 0
        # The worker frees what is left of a pool whose opening or closing was cut short.
        gc.collect()
        for state in world.states():
            visit(state)


def refusals(seed):
    for count in itertools.count(1):
        yield Refusal(count, NO_MEMORY if (count + seed // len(SETUPS)) % 2 else INVALID_VALUE)


def try_all(troubles, run, *arguments):
    """Run a program once for each point at which it meets trouble. Return their number."""
    for count, trouble in enumerate(troubles):
        try:
            run(trouble, *arguments)
        except Exception as error:
            raise AssertionError(f"{run.__name__}{arguments}: {trouble}") from error
        if trouble.place is None:
            return count


def interrupts(tried):
    while True:
        yield Interrupt(tried)


def cases(program):
    """Return devices and seeds. With the least effort, the programs share them out."""
    first = list(PROGRAMS).index(program)
    if EFFORT == 1:
        return [(SHARED if first % 3 == 1 else DISCRETE, first)]
    return itertools.product((SHARED, DISCRETE), range(first, first + EFFORT))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_refused_driver_call_leaks_and_corrupts_nothing(program):
    runs = [try_all(refusals(s), run_program, kind, program, s) for kind, s in cases(program)]
    assert sum(runs) > 5


def test_ctrl_c_leaves_the_pool_usable_and_its_books_right():
    tried = set()
    for program in PROGRAMS:
        for kind, seed in cases(program):
            if EFFORT > 1:
                tried.clear()
            try_all(interrupts(tried), run_program, kind, program, seed)
    assert len(tried) > 100


class ClosingModel(TroubledModel):
    def check_statistics(self):
        assert self.pool.stats().reserved_bytes >= 0

    def fill_directly(self, *arguments):
        # The device knows only the pool's references, so to it a closed pool's memory is gone.
        engine_of(self.pool).state.require_open()
        return super().fill_directly(*arguments)


def run_until_closed(trouble, kind, program, seed):
    with World(kind, seed) as world:
        model = new_model(world, program, seed, ClosingModel)
        play(model, BEFORE, seed)
        trouble.attempt(world, play, model, PROGRAMS[program], seed)
        world.run_all()
        model.pool.close()
        vars(model).clear()
        gc.collect()
        for state in world.states() * 3:
            world.run_all()
            visit(state)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_pool_that_closes_in_mid_call_gives_closed_error(program):
    for kind, seed in cases(program):
        handlers = map(ClosingHandler, itertools.repeat(set()))
        runs = try_all(handlers, run_until_closed, kind, program, seed)
        counts = itertools.count(1, 11 if program == "spill" and EFFORT == 1 else 1)
        runs += try_all(map(Closing, counts), run_until_closed, kind, program, seed)
        assert runs > 10


def test_ctrl_c_as_a_busy_lent_buffer_returns_still_fences_it():
    assert try_all(interrupts(set()), run_program, SHARED, "lend", 9) > 20


def test_a_wait_for_pinned_memory_starts_a_transfer_whose_flush_was_refused(world):
    with world.pool(host_limit=4 * KiB) as pool:
        buffer, array = pool.empty(KiB, np.int32), pool.host.zeros(KiB, np.int32)
        with intercept(clFlush=lambda queue: INVALID_VALUE), pytest.raises(clmem.DeviceError):
            buffer.write_async(array)
        del array
        assert not pool.host.zeros(KiB, np.int32).any()


def write_in_pieces(trouble, array):
    with World(DISCRETE) as world, world.pool(out_of_order=True, check=False) as pool:
        buffer = pool.empty(array.shape, array.dtype)
        trouble.attempt(world, buffer.write, array)
        # It takes the same pinned memory, unless that is still being sent.
        other = pool.upload(array[::-1])
        assert trouble.place or np.array_equal(buffer.read(), array)
        assert np.array_equal(other.read(), array[::-1])


def test_a_refusal_between_the_pieces_of_a_large_write_corrupts_nothing(monkeypatch):
    monkeypatch.setattr("clmem.memory.settings.copy_threads", lambda: 2)
    assert try_all(refusals(0), write_in_pieces, np.arange(MiB, dtype=np.int32)) > 10


def test_a_refusal_while_opening_or_closing_leaks_nothing(kind):
    assert try_all(refusals(0), open_and_close, kind) > 10


def test_ctrl_c_while_opening_or_closing_leaks_nothing():
    assert try_all(interrupts(set()), open_and_close, DISCRETE) > 100


def add_a_queue_while_lending(trouble, kind):
    with World(kind) as world, world.pool(check=False) as pool:
        world.eagerness, queue = 0, world.queue()
        pool.zeros(256, np.int32).release()
        lent = pool(1024)
        world.fill(pool.queue, pool(4096), 1, 0, 4096)
        trouble.attempt(world, pool.add_queue, queue)
        pool.add_queue(queue)
        world.fill(queue, lent, 2, 0, 1024)
        pool.empty(1024, np.int32).fill(3, queue=queue)
        lent.release()
        world.eagerness = 1  # `close` does not insist on a fence.


def test_a_queue_that_is_added_again_after_a_refusal_is_ordered_behind_lent_blocks(kind):
    assert try_all(refusals(0), add_a_queue_while_lending, kind) > 3
