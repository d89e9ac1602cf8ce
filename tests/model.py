"""A pool beside a NumPy model of what it holds, and the checks that compare the two."""

import contextlib
import gc
import itertools
import math
import os
import random
import weakref

import numpy as np
import pyopencl as cl

import clmem

from .operations import OPERATIONS
from .support import open_gate

# Multiplies the number of random programs, for a longer search than CI has time for.
EFFORT = int(os.environ.get("CLMEM_TEST_EFFORT", "1"))


@contextlib.contextmanager
def quick_collections():
    """Hide the test runner's objects from the collections that a pool at its limit runs."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class Item:
    """A handle or a lent buffer, with the elements that it must hold wherever `known` is set."""

    def __init__(self, kind, handle, shape):
        self.kind, self.handle, self.parent = kind, handle, None
        self.values, self.known = np.zeros(shape, np.int32), np.zeros(shape, bool)
        self.nbytes = shape[0] * handle.pitch if kind == "pitched" else self.values.nbytes
        # For a lent buffer: its last command, which its user has to order the next one after.
        self.events, self.last_queue = [], None

    @contextlib.contextmanager
    def becoming(self, values, known=True):
        """Surrounds a write. If that raises, the elements may be old or new."""
        values, known = np.copy(values), np.copy(known)
        self.known[...] = False
        yield
        self.values[...], self.known[...] = values, known

    def assert_matches(self, array):
        assert array.shape == self.values.shape
        assert np.array_equal(array[self.known], self.values[self.known])

    def snapshot(self):
        copy = Item("snapshot", None, self.values.shape)
        copy.values[...], copy.known[...] = self.values, self.known
        return copy


class Model:
    # Whether pyopencl's own commands can run on its queues.
    runs_pyopencl = True

    def __init__(self, context, program, *, out_of_order=False, queues=1, limit=None, spill=False):
        self.context, self.program, self.limit, self.spill = context, program, limit, spill
        self.queues = [self.new_queue(out_of_order ^ bool(n % 2)) for n in range(queues)]
        self.pool = clmem.Pool(self.queues[0], limit=limit, host_limit=limit or "8MiB", spill=spill)
        self.is_checking = os.environ.get("CLMEM_CHECK") == "1"
        self.pool.on_pressure(self._give_up_one)
        self.undeclared = []
        self.items, self.dead, self.expendable, self.gates = [], [], [], []
        # Pinned arrays with their contents, and weak references to all that were ever made.
        self.host_arrays, self.pinned = [], []
        # Reads in flight, each as its event, its array and the item as it was at the call.
        self.reads = []
        # While a gate is shut every command has an event, so some programs should have none.
        self.has_gates = True
        self.random = random.Random(0)
        self._numbers = itertools.count(1)

    # What goes to the driver without clmem.

    def new_queue(self, out_of_order):
        flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        return cl.CommandQueue(self.context, properties=flag if out_of_order else 0)

    def other_queue(self):
        """Return any queue, which may be one that no call of clmem's is ever given."""
        if self.chance(0.2) and len(self.undeclared) < 2:
            self.undeclared.append(self.new_queue(self.chance(0.3)))
        return self.random.choice(self.queues + self.undeclared)

    def declare(self, queue):
        """clmem sees pyopencl's commands, and so need not be told."""

    def new_gate(self):
        return cl.UserEvent(self.context)

    def fill_directly(self, queue, buffer, value, start, nbytes, wait_for):
        return cl.enqueue_fill_buffer(queue, buffer, np.int32(value), start, nbytes, wait_for)

    def read_directly(self, queue, buffer, out, wait_for):
        return cl.enqueue_copy(queue, out, buffer, wait_for=wait_for, is_blocking=False)

    def wait(self, event):
        event.wait()

    # One step.

    def _give_up_one(self, shortfall):
        assert shortfall > 0
        if self.spill:  # Any command may wait now, but not before the hooks are called.
            self.expect_wait()
        if self.expendable:
            self.expendable.pop().handle.release()

    def perform(self, operation, seed):
        self.random.seed(seed)
        self.begin_step()
        try:
            OPERATIONS[operation](self)
        except clmem.OutOfMemoryError as error:
            self.judge_shortage(error)
        self.check_owners()

    def begin_step(self):
        pass

    def judge_shortage(self, error):
        assert self.limit, error
        if "pinned" not in str(error) and error.requested <= self.limit:
            assert error.stats.live_bytes + error.requested > self.limit, error
            if self.spill:
                assert any(item.kind == "lent" for item in self.items), error
            else:
                assert not self.expendable, "The hook could still have let go of something."

    # What operations choose from.

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def number(self):
        """Return a value that no memory holds yet."""
        return next(self._numbers) << 16

    def values(self, shape):
        size = shape if isinstance(shape, int) else math.prod(shape)
        return np.arange(size, dtype=np.int32).reshape(shape) + self.number()

    def queue(self):
        return self.random.choice([None, *self.queues])

    def wait_list(self):
        """Return None, or a list with a gate that is shut."""
        if not self.has_gates or self.chance(0.6):
            return None
        if not self.gates or self.chance(0.3):
            self.gates.append(self.new_gate())
        return [self.random.choice(self.gates)]

    def options(self):
        return {"queue": self.queue(), "wait_for": self.wait_list()}

    def add(self, kind, handle, shape):
        self.items.append(Item(kind, handle, shape))
        return self.items[-1]

    def remove(self, item, *, with_views=True):
        """Take `item` out of use, and return it with its views."""
        gone = [x for x in self.items if x is item or (with_views and x.parent is item)]
        self.items = [other for other in self.items if other not in gone]
        return gone

    def pin(self, values):
        self.expect_allocation(self.limit)
        array = self.pool.host.copy(values)
        self.pinned.append(weakref.ref(array))
        return array

    # Gates are opened before any call that may wait, so the model never hangs on its own.

    def open_gates(self):
        while self.gates:
            open_gate(self.gates.pop())

    def expect_wait(self):
        self.open_gates()

    def expect_allocation(self, nbytes):
        if self.limit and self.gates:
            stats = self.pool.stats()
            if stats.live_bytes + stats.pending_bytes + 2 * nbytes > self.limit:
                self.expect_wait()

    def expect_staging(self):
        """Even a small write waits if `host_limit` leaves it no pinned memory."""
        if self.limit:
            self.expect_wait()

    # Checks.

    def owners(self):
        return [*dict.fromkeys(item.parent or item for item in self.items), *self.expendable]

    def check_owners(self):
        """Makes no call that would bring the pool's books up to date, and so hide a fast path.

        Handles that share a block show in their contents, since no value is written twice.
        """
        pointers = [item.handle.int_ptr for item in self.items if item.kind == "lent"]
        assert len(set(pointers)) == len(pointers), "Two owners share a block."
        for array, values in self.host_arrays:
            assert np.array_equal(array, values)

    def check_statistics(self):
        stats, host, owners = self.pool.stats(), self.pool.host.stats(), self.owners()
        assert stats.requested_bytes == sum(item.nbytes for item in owners)
        # A buffer that was resized to nothing keeps its block.
        assert sum(item.nbytes > 0 for item in owners) <= self.pool.active_blocks <= len(owners)
        if all(item.kind != "lent" and item.handle is not None for item in owners):
            capacity = sum(item.handle.capacity_bytes for item in owners)
            assert stats.live_bytes + stats.spilled_bytes == capacity
        arrays = [array for reference in self.pinned if (array := reference()) is not None]
        host_copies = host.requested_bytes - sum(array.nbytes for array in arrays)
        assert host_copies >= 0 if self.spill else host_copies == 0
        for books in (stats, host):
            parts = (books.live_bytes, books.pending_bytes, books.idle_bytes)
            assert min(parts) >= 0 and sum(parts) == books.reserved_bytes
            assert books.requested_bytes <= books.live_bytes + books.spilled_bytes
            assert books.reserved_bytes <= books.peak_reserved_bytes <= (self.limit or 1 << 30)
            blocks = books.driver_allocations - books.driver_releases
            assert blocks >= 0 and (blocks > 0) == (books.reserved_bytes > 0)

    def check_contents(self):
        self.expect_wait()
        for item in self.items:
            if item.kind != "lent" and item.known.any():
                item.assert_matches(item.handle.read())
            elif item.known.any():
                out, queue = np.empty_like(item.values), item.last_queue
                event = self.read_directly(queue, item.handle, out, item.events)
                self.reads.append((event, out, item.snapshot()))

    def finish(self):
        self.expect_wait()
        self.pool.finish()
        # The pool does not see the commands on lent buffers.
        self.open_gates()
        for queue in self.queues + self.undeclared:
            queue.flush()
        for queue in self.queues + self.undeclared:
            queue.finish()
        while self.reads:
            event, array, expected = self.reads.pop()
            self.wait(event)
            expected.assert_matches(array)

    def close_pool(self):
        self.pool.close()

    def close(self):
        """Check all that there is to check, and close the pool."""
        self.open_gates()
        self.check_contents()
        self.finish()
        self.check_statistics()
        self.close_pool()
        stats = self.pool.stats()
        assert stats.reserved_bytes == stats.spilled_bytes == 0
        assert stats.driver_allocations == stats.driver_releases
        assert all(x.handle.capacity_bytes == 0 for x in self.items if x.kind != "lent")
        assert all(np.array_equal(array, values) for array, values in self.host_arrays)
        self.items, self.host_arrays, self.expendable = [], [], []


class Failing:
    """For a model whose commands may fail. A read may then raise, but must not give wrong data."""

    def perform(self, operation, seed):
        with contextlib.suppress(clmem.DeviceError):
            super().perform(operation, seed)

    def finish(self):
        reads, self.reads = self.reads, []
        with contextlib.suppress(clmem.DeviceError, cl.Error):
            super().finish()
        for event, array, expected in reads:
            with contextlib.suppress(clmem.DeviceError):
                self.wait(event)
                expected.assert_matches(array)

    def check_contents(self):
        self.finish()
        while self.items:
            item = self.items.pop()
            with contextlib.suppress(clmem.DeviceError):
                if item.kind != "lent" and item.known.any():
                    item.assert_matches(item.handle.read())
