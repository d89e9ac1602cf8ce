"""Programs that end at a bad moment. Run one with ``python benchmarks/exit_cases.py NAME``.

Each must end with status 0 and nothing on stderr, within seconds. ``exits.py`` repeats them, and
the tests run each once.
"""

import atexit
import contextlib
import ctypes
import itertools
import os
import random
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array

SOURCE = """
kernel void add(global int *y, int amount) { y[get_global_id(0)] += amount; }
kernel void spin(global uint *y, global volatile int *stop, ulong rounds) {
    uint x = y[0];
    for (ulong i = 0; i < rounds && !*stop; i++) x = (x ^ x >> 7) * 1664525u + 1u;
    y[0] = x;
}
"""
COUNT = 1 << 18
# A GPU may drive a display or be shared, so there a kernel only just outlasts the wait at exit.
ENDLESS_ON_CPU, ENDLESS_ON_GPU = 600, 4.5
# From the end of the program's last line to the end of its process.
MOST_SECONDS = 20

CASES = {}


def case(function):
    """Register a case. What it returns stays alive until the interpreter shuts down."""
    CASES[function.__name__] = function
    return function


def make_pool(queue=None, **settings):
    # Imported late, so that a case can register an exit handler before clmem is loaded.
    import clmem

    return clmem.Pool(queue, **settings)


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
    from clmem.devices.traits import traits_of
    from clmem.engine import driver_functions, use_functions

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
    """Put every kind of command behind a user event, and return it with the last one's event."""
    gate = cl.UserEvent(pool.context)
    add = pool.build(SOURCE).add
    buffer = pool.zeros(COUNT, np.int32)
    pinned = pool.host.zeros(COUNT, np.int32)
    pool.run(add, COUNT, buffer, 1)
    pool.finish()

    def enqueue():
        with buffer:
            buffer.write_async(np.ones(COUNT, np.int32), wait_for=[gate])
            pool.run(add, COUNT, buffer, 1)
            buffer.read_async(pinned)
            return buffer.read_async(np.empty(COUNT, np.int32), queue=cl.CommandQueue(pool.context))

    return gate, see_it_followed(pool, enqueue)


@case
def work_in_flight():
    pool = make_pool()
    add = pool.build(SOURCE).add
    for queue in [pool.queue, cl.CommandQueue(pool.context)] * 20:
        buffer = pool.upload(np.ones(COUNT, np.int32), queue=queue)
        pool.run(add, COUNT, buffer, 1)
        buffer.read_async(np.empty(COUNT, np.int32))
    return pool, buffer


@case
def callbacks_pending():
    pool = make_pool(check=False)
    start_spinning(pool, random.uniform(0.1, 0.3))
    return pool


@case
def endless_kernel():
    pool = make_pool(check=False)
    start_spinning(pool)
    return pool


@case
def kernel_ends_during_shutdown():
    pool = make_pool(check=False)
    event, flag = start_spinning(pool)
    return pool, DuringShutdown(event, partial(flag.fill, 1))


@case
def gate_never_opened():
    pool = make_pool(check=False)
    return pool, hold_back_transfers(pool)


@case
def gate_and_pool_dropped():
    with contextlib.suppress(LookupError), make_pool(check=False) as pool:
        hold_back_transfers(pool)
        raise LookupError
    hold_back_transfers(make_pool(cl.CommandQueue(pool.context), check=False))


@case
def gate_opened_during_shutdown():
    pool = make_pool(check=False)
    gate, event = hold_back_transfers(pool)
    return pool, DuringShutdown(event, partial(gate.set_status, 0))


@case
def daemon_threads_at_work():
    pool = make_pool()
    add = pool.build(SOURCE).add
    data = np.ones(COUNT, np.int32)

    def compute():
        with pool.upload(data) as buffer:
            pool.run(add, COUNT, buffer, 1)
            buffer.read()

    def pin():
        pool.host.empty(COUNT, np.int32)
        pool.host.trim()

    def lend():
        pool(4 * COUNT).release()
        pool.trim()

    def open_and_close():
        with make_pool(pool.queue) as other:
            other.zeros(16, np.int32).read()

    def build():
        pool.build(f"kernel void k(global long *y) {{ y[0] = {time.time_ns()}; }}")

    def repeat(step):
        while True:
            step()

    compute()
    for step in (compute, compute, pin, lend, open_and_close, pool.finish, build):
        threading.Thread(target=repeat, args=(step,), daemon=True).start()
    time.sleep(random.uniform(0.05, 0.2))


@case
def daemon_threads_waiting():
    pool = make_pool(limit=8 * COUNT, host_limit=8 * COUNT, timeout=None)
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
    time.sleep(random.uniform(0.05, 0.2))
    return gate, buffer, pinned


@case
def rounds_and_fetches_in_flight():
    pool = make_pool(check=False)
    add, gate = pool.build(SOURCE).add, cl.UserEvent(pool.context)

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
    pool = make_pool()
    add = pool.build(SOURCE).add

    def step(x):
        pool.run(add, COUNT, x, 1)
        x.fetch().add_done_callback(lambda _: time.sleep(0.002))
        return x

    def consume():
        for _ in pool.map(step, itertools.repeat(np.ones(COUNT, np.int32))):
            pass

    for _ in range(2):
        threading.Thread(target=consume, daemon=True).start()
    time.sleep(random.uniform(0.05, 0.2))


@case
def arrays_and_lent_buffers_alive():
    closed = make_pool()
    alive = []
    for pool in (closed, make_pool(closed.queue)):
        array = pyopencl.array.to_device(pool.queue, np.ones(COUNT, np.int32), allocator=pool)
        buffer = pool.zeros(COUNT, np.int32)
        with buffer.borrow() as borrowed:
            alive += [array, borrowed, buffer[1:], buffer.read(), pool(64).get_sub_region(0, 8)]
        alive += [pool.host.zeros(COUNT, np.int32)[::2], alive]
    closed.close()
    return alive


@case
def used_by_a_later_exit_handler():
    def save():
        assert buffer.read().sum() == COUNT
        pool.close()

    atexit.register(save)
    pool = make_pool()
    buffer = pool.upload(np.ones(COUNT, np.int32))


def run(name):
    """Run a case in a new process. Return what went wrong, if anything, and the exit's seconds."""
    paths = [str(Path(__file__).resolve().parent.parent), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    try:
        result = subprocess.run(
            [sys.executable, __file__, name],
            capture_output=True,
            text=True,
            timeout=3 * MOST_SECONDS,
            env=environment,
        )
    except subprocess.TimeoutExpired as expired:
        return f"It hung {'at' if expired.stdout else 'before its'} exit.", expired.timeout
    seconds = time.time() - float(result.stdout or time.time())
    if result.returncode or result.stderr or not result.stdout or seconds > MOST_SECONDS:
        return f"Status {result.returncode} after {seconds:.1f} s.\n{result.stderr}", seconds
    return None, seconds


if __name__ == "__main__":
    # On `sys`, because a daemon thread's frames would keep this module's globals from being freed.
    sys.survivors = CASES[sys.argv[1]]()
    print(time.time(), flush=True)
