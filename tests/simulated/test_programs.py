"""Random programs. The device notes each race and early release, and each missing flush."""

import random

import pytest

from ..model import EFFORT, Failing
from ..operations import OPERATIONS, UNSEEN
from ..support import KiB, traffic
from .device import FAILED
from .world import OTHER, SimulatedModel, World

SETUPS = {
    "in-order": {"queues": 1},
    "mixed": {"queues": 3},
    "out-of-order": {"queues": 1, "out_of_order": True},
}


def run_program(model, seed, without=()):
    choices = random.Random(seed)
    # Leaving operations out makes long runs without a wait, or without a second queue, likely.
    names = [name for name in OPERATIONS if choices.random() < 0.6 and name not in without]
    model.has_gates = seed % 3 != 1
    try:
        for _ in range(80):
            model.perform(choices.choice(names), choices.random())
        model.close()
    except AssertionError as error:
        raise AssertionError(f"The program of seed {seed} failed.") from error


@pytest.mark.parametrize("limit", [None, 24 * KiB, 200 * KiB])
@pytest.mark.parametrize("setup", SETUPS)
def test_programs_need_no_worker_and_hand_nothing_on_early(kind, setup, limit):
    for seed in range(6 * EFFORT):
        with World(kind, seed) as world:
            run_program(SimulatedModel(world, limit=limit, **SETUPS[setup]), seed)


@pytest.mark.parametrize("limit", [5 * KiB, 24 * KiB])
@pytest.mark.parametrize("setup", SETUPS)
def test_programs_that_spill_hand_nothing_on_early(kind, setup, limit):
    copied_back = 0
    for seed in range(6 * EFFORT):
        with World(kind, seed) as world:
            model = SimulatedModel(world, limit=limit, spill=True, **SETUPS[setup])
            run_program(model, seed)
        copied_back += traffic(model.pool)[1]
    assert copied_back > 0


class CrampedModel(SimulatedModel):
    """On a device that has less memory than it claims, where any command may be refused."""

    def begin_step(self):
        super().begin_step()
        self.expect_wait()

    def judge_shortage(self, error):
        assert "The driver said" in str(error)

    def close(self):
        self.world.capacity = 1 << 30
        super().close()


@pytest.mark.parametrize("spill", [False, True], ids=["plain", "spilling"])
@pytest.mark.parametrize("setup", SETUPS)
def test_programs_survive_a_driver_that_runs_out_of_memory(kind, setup, spill):
    shortages = 0
    for seed in range(6 * EFFORT):
        with World(kind, seed) as world:
            world.capacity, world.pinned_capacity = 40 * KiB, 30 * KiB
            # A refusal of other code's command on a lent buffer is out of the pool's sight.
            unseen = UNSEEN if world.has_own_memory else ()
            run_program(CrampedModel(world, spill=spill, **SETUPS[setup]), seed, without=unseen)
        shortages += world.shortages
    assert shortages > 0


class FailingModel(Failing, SimulatedModel):
    """Kernels and gates fail now and then."""

    def begin_step(self):
        super().begin_step()
        if self.chance(0.05):
            self.world.fails_next = "kernel"
        if self.gates and self.chance(0.05):
            self.gates.pop().set_status(FAILED)


@pytest.mark.parametrize(
    "settings", [{}, {"limit": 5 * KiB, "spill": True}], ids=["plain", "spilling"]
)
@pytest.mark.parametrize("setup", SETUPS)
def test_failed_commands_hang_nothing_and_their_results_are_never_read(kind, setup, settings):
    for seed in range(6 * EFFORT):
        with World(kind, seed) as world:
            world.passes_failures = ("at once", "late", "never")[seed % 3]
            run_program(FailingModel(world, **settings, **SETUPS[setup]), seed, without=UNSEEN)


@pytest.mark.parametrize(
    "settings", [{}, {"limit": 24 * KiB, "spill": True}], ids=["plain", "spill"]
)
def test_programs_hold_no_event_beyond_its_queue_and_pin_no_device_memory(settings):
    for seed in range(6 * EFFORT):
        with World(OTHER, seed) as world:
            run_program(SimulatedModel(world, queues=3, **settings), seed)
        with World(OTHER, seed) as world:
            run_program(FailingModel(world, queues=3, **settings), seed, without=UNSEEN)
