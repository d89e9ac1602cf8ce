"""Programs that end at a bad moment. Run one with ``python benchmarks/exit_cases.py NAME``.

Each must end with status 0 and nothing on stderr, within seconds. ``exits.py`` repeats them, and
the tests run each once. Those that are safe on any user's device are part of ``clmem selftest``.
"""

# ruff: noqa: E402 (an exit handler comes before the import of clmem)

import atexit
import contextlib
import ctypes
import itertools
import random
import sys
import threading
import time
from functools import partial

import numpy as np
import pyopencl as cl

# Registered before clmem is loaded, so these run after its own exit handlers.
LAST_HANDLERS = contextlib.ExitStack()
atexit.register(LAST_HANDLERS.close)

from clmem import Pool
from clmem.devices.traits import traits_of
from clmem.engine import driver_functions, use_functions
from clmem.selftest import exits
from clmem.selftest.children import run_as_child, run_child
from clmem.selftest.promises import COUNT
from clmem.shipped import kernel_path

SOURCE = """
kernel void spin(global uint *y, global volatile int *stop, ulong rounds) {
    uint x = y[0];
    for (ulong i = 0; i < rounds && !*stop; i++) x = (x ^ x >> 7) * 1664525u + 1u;
    y[0] = x;
}
"""
# A GPU may drive a display or be shared, so there a kernel only just outlasts the wait at exit.
ENDLESS_ON_CPU, ENDLESS_ON_GPU = 600, 4.5
# From the end of the program's last line to the end of its process.
MOST_SECONDS = 20
TIMEOUT = 3 * MOST_SECONDS

CASES = {}


def case(function):
    """Register a case. What it returns stays alive until the interpreter shuts down."""
    CASES[function.__name__] = function
    return function


case(exits.work_in_flight)
case(exits.gate_never_opened)
case(exits.daemon_threads_at_work)
case(exits.arrays_and_lent_buffers_alive)


def start_spinning(pool, seconds=None):
    """Start a kernel that the worker follows. Return its event, and a stop flag for CPUs."""
    if seconds is None:
        is_cpu = pool.queue.device.type & cl.device_type.CPU
        seconds = ENDLESS_ON_CPU if is_cpu else ENDLESS_ON_GPU
    spin = pool.build(SOURCE).spin
    flag = np.zeros(2048, np.int32)
    flag = flag[-flag.ctypes.data % 4096 // 4 :][:1024]
    stop = cl.Buffer(pool.context, cl.mem_flags.USE_HOST_PTR, hostbuf=flag)
    profiled = cl.CommandQueue(
        pool.context, properties=cl.command_queue_properties.PROFILING_ENABLE
    )

    def measure(rounds):
        event = pool.run(spin, 1, pool.zeros(1, np.uint32, queue=profiled), stop, rounds)
        profiled.finish()
        return (event.profile.end - event.profile.start) / 1e9

    measure(1)
    rounds = 1 << 12
    while measure(rounds) < 0.01:
        rounds *= 4
    rounds = int(rounds * seconds / min(measure(rounds), measure(rounds)))
    result = pool.zeros(1, np.uint32)
    pool.finish()
    return see_it_followed(pool, partial(pool.run, spin, 1, result, stop, rounds)), flag


def see_it_followed(pool, enqueue):
    """Return the event that `enqueue` gives, once it has a callback, has ended or is polled."""
    if not traits_of(pool.device).uses_callbacks:
        event = enqueue()
        time.sleep(0.05)
        return event
    word, functions, armed = ctypes.c_size_t, driver_functions(), threading.Event()
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, word, ctypes.c_int32, word, word)

    @prototype
    def spy(*arguments):
        armed.set()
        return prototype(functions["clSetEventCallback"])(*arguments)

    use_functions(functions | {"clSetEventCallback": ctypes.cast(spy, ctypes.c_void_p)})
    event = enqueue()
    while not armed.wait(0.01) and event.command_execution_status > 0:
        pass
    use_functions(functions)
    pool.stats()  # It takes the pool's lock, so the worker has left the spy.
    return event


class DuringShutdown:
    """Ends a command after all exit handlers have run, and lingers while any callback fires."""

    def __init__(self, event, end):
        self.end, self.sleep = end, time.sleep
        self.status, self.query = event.get_info, cl.event_info.COMMAND_EXECUTION_STATUS

    def __del__(self):
        self.end()
        while self.status(self.query) > 0:
            self.sleep(0.002)
        self.sleep(0.1)


def hold_back_transfers(pool):
    """Return a user event, and the event of the last command behind it."""
    gate, enqueue = exits.hold_back_transfers(pool)
    return gate, see_it_followed(pool, enqueue)


@case
def callbacks_pending():
    pool = Pool(check=False)
    start_spinning(pool, random.uniform(0.1, 0.3))
    return pool


@case
def endless_kernel():
    pool = Pool(check=False)
    start_spinning(pool)
    return pool


def wait_on_a_daemon_thread(seconds):
    pool = Pool(check=False)
    start_spinning(pool, seconds)
    threading.Thread(target=pool.finish, daemon=True).start()
    exits.let_threads_run()


@case
def daemon_awaits_endless_kernel():
    wait_on_a_daemon_thread(None)


@case
def daemon_awaits_short_kernel():
    wait_on_a_daemon_thread(random.uniform(0.1, 0.4))


@case
def kernel_ends_during_shutdown():
    pool = Pool(check=False)
    event, flag = start_spinning(pool)
    return pool, DuringShutdown(event, partial(flag.fill, 1))


@case
def gate_and_pool_dropped():
    with contextlib.suppress(LookupError), Pool(check=False) as pool:
        hold_back_transfers(pool)
        raise LookupError
    hold_back_transfers(Pool(cl.CommandQueue(pool.context), check=False))


@case
def gate_opened_during_shutdown():
    pool = Pool(check=False)
    gate, event = hold_back_transfers(pool)
    return pool, DuringShutdown(event, partial(gate.set_status, 0))


@case
def daemon_threads_waiting():
    pool = Pool(limit=8 * COUNT, host_limit=8 * COUNT, timeout=None)
    gate = cl.UserEvent(pool.context)
    buffer, pinned = pool.zeros(COUNT, np.int32), pool.host.zeros(COUNT, np.int32)
    buffer.fill(1, wait_for=[gate])
    for wait in (
        buffer.read,
        pool.finish,
        pool.close,
        partial(buffer.write, pinned),
        partial(pool.empty, 2 * COUNT, np.int32),
        partial(pool.host.empty, 2 * COUNT, np.int32),
    ):
        threading.Thread(target=wait, daemon=True).start()
    exits.let_threads_run()
    return gate, buffer, pinned


@case
def rounds_and_fetches_in_flight():
    pool = Pool(check=False)
    add, gate = pool.build(kernel_path("selftest")).add, cl.UserEvent(pool.context)

    def step(x, number):
        pool.run(add, COUNT, x, 1, wait_for=[gate] if number else None)
        return x

    chunks = ((np.ones(COUNT, np.int32), number) for number in range(9))
    results = pool.map(step, chunks, depth=4)
    assert next(results)[0] == 2
    future = pool.zeros(COUNT, np.int32).fetch()
    future.add_done_callback(print)
    return gate, results, future


@case
def daemon_threads_streaming():
    pool = Pool()
    add = pool.build(kernel_path("selftest")).add

    def step(x):
        pool.run(add, COUNT, x, 1)
        x.fetch().add_done_callback(lambda _: time.sleep(0.002))
        return x

    def consume():
        for _ in pool.map(step, itertools.repeat(np.ones(COUNT, np.int32))):
            pass

    for _ in range(2):
        threading.Thread(target=consume, daemon=True).start()
    exits.let_threads_run()


@case
def used_by_a_later_exit_handler():
    def save():
        assert buffer.read().sum() == COUNT
        pool.close()

    LAST_HANDLERS.callback(save)
    pool = Pool()
    buffer = pool.upload(np.ones(COUNT, np.int32))


def run(name):
    """Run a case in a new process. Return what went wrong, if anything, and the exit's seconds."""
    outcome = run_child([__file__, name], TIMEOUT)
    if outcome.problem or outcome.errors or outcome.exit_seconds > MOST_SECONDS:
        problem = outcome.problem or f"It ended after {outcome.exit_seconds:.1f} s."
        return f"{problem}\n{outcome.errors}", outcome.exit_seconds
    return None, outcome.exit_seconds


if __name__ == "__main__":
    run_as_child(CASES[sys.argv[1]], TIMEOUT)
