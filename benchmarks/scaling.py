"""Time per operation in a pool that holds few and many buffers. A ratio near 1 is the aim."""

import argparse
import contextlib
import gc
import sys
import time
from functools import partial

import numpy as np
import pyopencl as cl

import clmem
from clmem.devices import default_queue

SOURCE = "kernel void set(global int *y, int value) { y[get_global_id(0)] = value; }"
SIZES = (16, 64, 256)
ODD_SIZE = 1100
ROUNDS = 5


def live_buffers(pool, queue, gate, count):
    return [pool.empty(SIZES[number % 3], np.int32, queue=queue) for number in range(count)]


def pending_buffers(pool, queue, gate, count):
    buffers = live_buffers(pool, queue, gate, count)
    # Holds back all later commands, on either kind of queue.
    barrier = cl.enqueue_barrier(queue, wait_for=[gate])
    for buffer in buffers:
        buffer.fill(0)
    return barrier


def live_arrays(pool, queue, gate, count):
    # Every other one is dropped, to leave as many holes as arrays.
    return [pool.host.empty(SIZES[number % 3], np.int32) for number in range(2 * count)][::2]


def pending_arrays(pool, queue, gate, count):
    buffer = pool.empty(SIZES[0], np.int32, queue=queue)
    barrier = cl.enqueue_barrier(queue, wait_for=[gate])
    for array in [pool.host.empty(SIZES[0], np.int32) for _ in range(count)]:
        buffer.write_async(array)
    return barrier


def device_operations(pool, queue):
    kernel = pool.build(SOURCE).set

    def allocate(number):
        pool.empty(SIZES[number % 3], np.int32, queue=queue).release()

    def launch(number):
        with pool.empty(SIZES[number % 3], np.int32, queue=queue) as buffer:
            pool.run(kernel, 1, buffer, number)

    return {"allocate": allocate, "allocate, launch": launch, "stats": lambda _: pool.stats()}


def host_operations(pool, queue):
    return {
        "allocate": lambda number: pool.host.empty(SIZES[number % 3] + number % 5, np.int32),
        "stats": lambda _: pool.host.stats(),
    }


# What is held, how it gets there, what is timed, and whether the queues are out-of-order.
SITUATIONS = [
    ("live buffers, in-order", live_buffers, device_operations, False),
    ("live buffers, out-of-order", live_buffers, device_operations, True),
    ("pending buffers, in-order", pending_buffers, device_operations, False),
    ("pending buffers, out-of-order", pending_buffers, device_operations, True),
    ("live host arrays", live_arrays, host_operations, False),
    ("pending host arrays", pending_arrays, host_operations, False),
]


@contextlib.contextmanager
def collector_off():
    """A full collection costs time for every Python object, whoever made it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def measure(context, populate, operations, out_of_order, count, repeats):
    """Return microseconds by operation. The timed ones run beside the population's queue."""
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE * out_of_order
    queue, crowded = (cl.CommandQueue(context, properties=flag) for _ in range(2))
    gate = cl.UserEvent(context)
    with clmem.Pool(queue, check=False) as pool, collector_off():
        timed = operations(pool, queue)
        started = time.perf_counter()
        _held = populate(pool, crowded, gate, count)
        pool.stats(), pool.host.stats()
        seconds = {"populate": (time.perf_counter() - started) / count}
        for name, operation in timed.items():
            seconds[name] = min(time_round(operation, repeats, queue) for _ in range(ROUNDS))
        started = time.perf_counter()
        del _held
        gate.set_status(cl.command_execution_status.COMPLETE)
        pool.finish()
        pool.trim(), pool.host.trim()
        seconds["finish, trim"] = (time.perf_counter() - started) / count
    return {name: 1e6 * value for name, value in seconds.items()}


def fill_the_limit(queue, spill, count):
    """Return microseconds per buffer. They fit only without rounding, or else only half fit."""
    with clmem.Pool(queue, limit=count * ODD_SIZE // (1 + spill), spill=spill, check=False) as pool:
        started = time.perf_counter()
        _held = [pool.zeros(ODD_SIZE, np.uint8) for _ in range(count)]
        return {"populate": 1e6 * (time.perf_counter() - started) / count}


def time_round(operation, repeats, queue):
    started = time.perf_counter()
    for number in range(repeats):
        operation(number)
        if (elapsed := time.perf_counter() - started) > 0.2:
            break
    queue.finish()
    return elapsed / (number + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few", type=int, default=10_000)
    parser.add_argument("--many", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=1000, help="operations in a timed round")
    parser.add_argument("--only", default="", help="words in the names of the situations to run")
    options = parser.parse_args()
    if min(options.few, options.many, options.repeats) < 1:
        parser.error("counts must be at least 1")

    queue = default_queue()
    print(f"{queue.device.name.strip()}: microseconds per operation, or per buffer held")
    print(f"{'':50}{options.few:10,}{options.many:10,}{'ratio':>8}")
    runs = {
        title: partial(measure, queue.context, *situation, repeats=options.repeats)
        for title, *situation in SITUATIONS
    }
    runs["filling the limit"] = partial(fill_the_limit, queue, False)
    runs["filling twice the limit"] = partial(fill_the_limit, queue, True)
    for title, run in runs.items():
        if options.only in title:
            few, many = run(options.few), run(options.many)
            for name in few:
                ratio = many[name] / few[name]
                print(f"{title:32}{name:18}{few[name]:10.1f}{many[name]:10.1f}{ratio:8.2f}")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
