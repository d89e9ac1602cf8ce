"""Puts the wrapped driver under the pools that a test makes, and checks what they leave behind."""

import contextlib
import functools
import gc
from unittest import mock

import pyopencl as cl

import clmem
from clmem.background import worker
from clmem.background.visits import needs_polling, visit
from clmem.devices import default_queue, traits
from clmem.engine import overlook_queues, pool_states, strided_kernel

from ..clocks import using
from ..model import Model
from ..support import SOURCE
from ..table import intercept
from .device import Command, DeviceClock
from .driver import FORCE_HOST_MEMORY, Driver

# The traits of PoCL, of NVIDIA, and of a card with the ways of both Intel's and AMD's.
SHARED, DISCRETE, OTHER = "shared", "discrete", "other"
_TRAITS = {
    SHARED: {
        "is_cpu": True,
        "release_waits": False,
        "uses_callbacks": True,
        "events_need_queue": False,
    },
    DISCRETE: {
        "is_cpu": False,
        "holds_sub_buffers": False,
        "starts_unflushed": True,
        "failure_breaks_order": False,
        "events_need_queue": False,
    },
    OTHER: {
        "is_cpu": False,
        "holds_sub_buffers": False,
        "hides_resets": True,
        "pinning_flags": cl.mem_flags.ALLOC_HOST_PTR | FORCE_HOST_MEMORY,
    },
}
# Each kind of driver, with each way in which its callbacks may come. NVIDIA's is given none.
CALLBACK_CASES = [(SHARED, "prompt"), (SHARED, "late"), (SHARED, "never"), (DISCRETE, "unused")]


@functools.cache
def _real_objects():
    """Return a context that no other test uses, with a queue and programs in it."""
    context = cl.Context([default_queue().device])
    queue = cl.CommandQueue(context)
    with clmem.Pool(queue) as pool:
        return queue, pool.build(SOURCE), strided_kernel(context, queue.device)


class World(Driver):
    """A context manager. With no worker, nothing flushes or polls unless the test calls clmem."""

    def __init__(self, kind, seed=0, *, has_worker=False):
        queue, self.program, _ = _real_objects()
        super().__init__(queue, seed, kind != SHARED)
        self.pins_only_if_forced = self.events_need_queue = kind == OTHER
        self.has_worker, self.clock = has_worker, DeviceClock(self)
        self.traits = traits.Traits(
            alignment=max(queue.device.mem_base_addr_align // 8, 512 if kind == DISCRETE else 128),
            total_memory=1 << 30,
            largest_allocation=queue.device.max_mem_alloc_size,
            has_own_memory=self.has_own_memory,
            **_TRAITS[kind],
        )

    def __enter__(self):
        overlook_queues()  # The real one, and those of earlier worlds.
        self._other_states = pool_states()
        self._patches = patches = contextlib.ExitStack()
        patches.enter_context(mock.patch.object(traits, "traits_of", lambda device: self.traits))
        if not self.has_worker:
            patches.enter_context(mock.patch.object(worker, "_visit_all", lambda: False))
            patches.enter_context(using(self.clock))
        patches.enter_context(intercept(**self.wrappers()))
        return self

    def __exit__(self, exception_type, *rest):
        with self._patches:
            try:
                if exception_type is None:
                    self.assert_clean()
            finally:
                with self.lock:
                    self.run_all()
                for state in self.states():
                    state.close()
                    with self.lock:
                        self.run_all()
                    visit(state)
                self.close()
        # For the pools of other tests, whose visits it has missed.
        worker.hurry_worker()

    def states(self):
        return [state for state in pool_states() if state not in self._other_states]

    def pool(self, out_of_order=False, **settings):
        return clmem.Pool(self.queue(out_of_order), **settings)

    def follows(self, count):
        """Return whether the worker has `count` commands' ends announced, or polls for them."""
        if self.traits.uses_callbacks:
            return self.callbacks_set >= count
        return any(map(needs_polling, self.states()))

    def assert_clean(self):
        """Call once the pools are closed and their arrays dropped."""
        if self.leaks():
            gc.collect()
        assert not self.violations, self.violations
        assert not self.leaks(), self.leaks()


class SimulatedModel(Model):
    """Keeps its gates shut until a call that may wait really does. Any other wait is an error."""

    runs_pyopencl = False

    def __init__(self, world, **settings):
        self.world = world
        super().__init__(world.context, world.program, **settings)

    def new_queue(self, out_of_order):
        return self.world.queue(out_of_order)

    def declare(self, queue):
        self.pool.add_queue(queue)

    def new_gate(self):
        return self.world.gate()

    def fill_directly(self, *arguments):
        return self.world.fill(*arguments)

    def read_directly(self, *arguments):
        return self.world.transfer("clEnqueueReadBuffer", *arguments)

    def wait(self, event):
        if isinstance(event, Command):
            self.world.wait(event)
        else:
            event.wait()

    def expect_wait(self):
        self.world.rescue = self.open_gates

    def expect_allocation(self, nbytes):
        if self.limit:
            self.expect_wait()

    def close_pool(self):
        self.world.eagerness = (
            1  # `close` takes a queue that stands still for one that is held back.
        )
        super().close_pool()

    def begin_step(self):
        self.world.rescue = None
        self.world.advance()
        self.world.clock.restart()

    def perform(self, operation, seed):
        try:
            super().perform(operation, seed)
        finally:
            assert not self.world.violations, (operation, self.world.violations)

    def check_statistics(self):
        super().check_statistics()
        pinned = self.pool.host.stats().reserved_bytes if self.world.has_own_memory else 0
        assert self.world.held_bytes(pinned=True) == pinned
        if not self.is_checking:  # Guard bands are off the books.
            reserved = self.pool.stats().reserved_bytes
            assert self.world.held_bytes() == reserved
            assert not self.limit or self.world.peak_bytes <= self.limit
