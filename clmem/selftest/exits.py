"""Programs that end at a bad moment. What they return is still alive then."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable

import numpy as np
import pyopencl as cl
import pyopencl.array

from ..pool import Pool
from ..shipped import kernel_path
from .promises import COUNT, NBYTES, ramp


def let_threads_run() -> None:
    time.sleep(random.uniform(0.05, 0.2))


def hold_back_transfers(pool: Pool) -> tuple[cl.UserEvent, Callable[[], cl.Event]]:
    """Return a user event, and a function that puts every kind of command behind it."""
    gate = cl.UserEvent(pool.context)
    add = pool.build(kernel_path("selftest")).add
    buffer = pool.zeros(COUNT, np.int32)
    pinned = pool.host.zeros(COUNT, np.int32)
    pool.run(add, COUNT, buffer, 1)
    pool.finish()

    def enqueue() -> cl.Event:
        with buffer:
            buffer.write_async(ramp(), wait_for=[gate])
            pool.run(add, COUNT, buffer, 1)
            buffer.read_async(pinned)
            return buffer.read_async(np.empty(COUNT, np.int32), queue=cl.CommandQueue(pool.context))

    return gate, enqueue


def work_in_flight() -> object:
    pool = Pool()
    add = pool.build(kernel_path("selftest")).add
    for queue in [pool.queue, cl.CommandQueue(pool.context)] * 20:
        buffer = pool.upload(ramp(), queue=queue)
        pool.run(add, COUNT, buffer, 1)
        buffer.read_async(np.empty(COUNT, np.int32))
    return pool, buffer


def gate_never_opened() -> object:
    pool = Pool(check=False)
    gate, enqueue = hold_back_transfers(pool)
    event = enqueue()
    let_threads_run()
    return pool, gate, event


def daemon_threads_at_work() -> None:
    pool = Pool()
    add = pool.build(kernel_path("selftest")).add
    data = ramp()

    def compute() -> None:
        with pool.upload(data) as buffer:
            pool.run(add, COUNT, buffer, 1)
            buffer.read()

    def pin() -> None:
        pool.host.empty(COUNT, np.int32)
        pool.host.trim()

    def lend() -> None:
        pool(NBYTES).release()
        pool.trim()

    def open_and_close() -> None:
        with Pool(pool.queue) as other:
            other.zeros(16, np.int32).read()

    def build() -> None:
        pool.build(f"kernel void k(global int *y) {{ y[0] = {random.getrandbits(30)}; }}")

    def repeat(step: Callable[[], None]) -> None:
        while True:
            step()

    compute()
    for step in (compute, compute, pin, lend, open_and_close, pool.finish, build):
        threading.Thread(target=repeat, args=(step,), daemon=True).start()
    let_threads_run()


def arrays_and_lent_buffers_alive() -> object:
    closed = Pool()
    alive: list[object] = []
    for pool in (closed, Pool(closed.queue)):
        array = pyopencl.array.to_device(pool.queue, ramp(), allocator=pool)
        buffer = pool.zeros(COUNT, np.int32)
        with buffer.borrow() as borrowed:
            alive += [array, borrowed, buffer[1:], buffer.read(), pool(64).get_sub_region(0, 8)]
        alive += [pool.host.zeros(COUNT, np.int32)[::2], alive]
    closed.close()
    return alive
