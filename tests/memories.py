"""Device, lent and pinned memory behind one interface, for the tests of their limits."""

import numpy as np
import pyopencl as cl

from .support import MiB

LIMIT, QUARTER = MiB, MiB // 4


class Memory:
    """A pool's device memory or its pinned memory, behind one interface."""

    def __init__(self, pool, kind):
        self.pool, self.kind = pool, kind
        part = pool.host if kind == "host" else pool
        self.stats, self.on_pressure = part.stats, part.on_pressure
        self.take = pool if kind == "lent" else lambda nbytes: part.empty(nbytes, np.uint8)

    def fill_up(self):
        return [self.take(QUARTER) for _ in range(4)]

    def keep_busy(self, owner, gate):
        if self.kind == "host":
            self.pool.empty(owner.shape, np.uint8).write_async(owner, wait_for=[gate])
        elif self.kind == "lent":
            cl.enqueue_fill_buffer(self.pool.queue, owner, b"\1", 0, owner.size, [gate])
        else:
            owner.fill(1, wait_for=[gate])
