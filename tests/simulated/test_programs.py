"""Random programs. The device notes each race and early release, and a missing flush hangs."""

import random

import pytest

from ..model import EFFORT
from ..operations import OPERATIONS
from ..support import KiB
from .world import SimulatedModel, World

SETUPS = {
    "in-order": {"queues": 1},
    "mixed": {"queues": 3},
    "out-of-order": {"queues": 1, "out_of_order": True},
}


def run_program(model, seed, without=()):
    choices = random.Random(seed)
    # Leaving operations out makes long runs without a wait, or without a second queue, likely.
    names = [name for name in OPERATIONS if choices.random() < 0.6 and name not in without]
    try:
        for _ in range(80):
            model.perform(choices.choice(names), choices.random())
        model.close()
    except AssertionError as error:
        raise AssertionError(f"The program of seed {seed} failed.") from error
    assert model.world.device.blocking_drops == 0


@pytest.mark.parametrize("limit", [None, 24 * KiB, 200 * KiB])
@pytest.mark.parametrize("setup", SETUPS)
def test_programs_need_no_housekeeper_and_hand_nothing_on_early(kind, setup, limit):
    for seed in range(6 * EFFORT):
        run_program(SimulatedModel(World(kind, seed), limit=limit, **SETUPS[setup]), seed)


class CrampedModel(SimulatedModel):
    """On a device that has less memory than it claims, where any command may be refused."""

    def begin_step(self):
        super().begin_step()
        self.expect_wait()

    def judge_shortage(self, error):
        assert "The driver said" in str(error)

    def close(self):
        self.world.device.capacity = 1 << 30
        super().close()


@pytest.mark.parametrize("setup", SETUPS)
def test_programs_survive_a_driver_that_runs_out_of_memory(kind, setup):
    shortages = 0
    for seed in range(6 * EFFORT):
        world = World(kind, seed)
        world.device.capacity, world.device.pinned_capacity = 40 * KiB, 30 * KiB
        # A refusal of other code's command on a lent buffer is out of the pool's sight.
        unseen = ("lend", "use_lent", "borrow") if kind.has_own_memory else ()
        run_program(CrampedModel(world, **SETUPS[setup]), seed, without=unseen)
        shortages += world.device.shortages
    assert shortages > 0
