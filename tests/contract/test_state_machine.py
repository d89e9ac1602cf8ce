"""Random sequences of every public operation, on the real driver, against a NumPy model."""

import threading

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from ..hazards import plain_builds
from ..model import EFFORT, Model, quick_collections
from ..operations import OPERATIONS
from ..support import SOURCE, KiB

pytestmark = plain_builds

SETTINGS = settings(
    max_examples=6 * EFFORT,
    stateful_step_count=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    # Shrinking takes minutes, so it is only for those who have asked for a long run.
    phases=[Phase.generate, *([Phase.shrink] if EFFORT > 1 else [])],
)


class PoolMachine(RuleBasedStateMachine):
    """Its draws never depend on the pool's state, which varies with the device's timing."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.has_hung = False
        self.guard = threading.Timer(30, self.rescue)
        self.guard.start()

    def rescue(self):
        self.has_hung = True
        self.model.open_gates()

    @initialize(seed=st.integers(0, 1 << 30), order=st.permutations(list(OPERATIONS)))
    def do_everything_once(self, seed, order):
        self.seed = seed
        for operation in order:
            self.step(operation)

    @rule(operation=st.sampled_from(list(OPERATIONS)))
    def do(self, operation):
        self.step(operation)

    def step(self, operation):
        self.seed += 1
        self.model.perform(operation, self.seed)
        assert not self.has_hung, f"{operation} waited for a gate."

    def teardown(self):
        self.guard.cancel()
        self.guard.join()
        self.model.close()


@pytest.mark.parametrize(
    ("limit", "spill"),
    [(None, False), (160 * KiB, False), (48 * KiB, True)],
    ids=["unlimited", "limited", "spilling"],
)
@pytest.mark.parametrize(
    ("out_of_order", "queues"),
    [(False, 1), (False, 3), (True, 2)],
    ids=["in-order", "mixed", "out-of-order"],
)
def test_the_pool_agrees_with_its_model(pool, out_of_order, queues, limit, spill):
    setup = {"out_of_order": out_of_order, "queues": queues, "limit": limit, "spill": spill}
    program = pool.build(SOURCE)

    def machine():
        return PoolMachine(Model(pool.context, program, **setup))

    with quick_collections():
        run_state_machine_as_test(machine, settings=SETTINGS)
