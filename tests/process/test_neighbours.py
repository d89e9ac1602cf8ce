"""clmem leaves the process alone: its exit handlers, its fatal errors, its stderr and its time."""

import ctypes.util
import re
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.background import worker

from ..conftest import stage_transfers
from ..isolated import isolated
from ..support import SOURCE, KiB, MiB, eventually, open_gate, run_program

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize("registered", ["before the import", "after the pool"])
def test_an_exit_handler_may_use_a_pool_from_any_thread(registered):
    code = f"""
        import atexit, queue, threading

        def use():
            with pool.upload(np.ones(1 << 21, "i4")) as x:
                pool.run(pool.build({SOURCE!r} + f"// {{len(sums)}}").add, x.size, x, 1)
                pool(64), pool.host.zeros(64, "u1")
                sums.append(int(x.read().sum()) >> 21)
            pool.trim()
            with clmem.Pool(pool.queue) as other:
                assert not other.zeros(4, "i4").read().any()

        def serve():
            while True:
                jobs.get()()
                jobs.task_done()

        def handler():
            use()
            jobs.put(use)
            jobs.join()
            gate.set_status(0)
            waiter.join()
            jobs.put(pool.close)
            jobs.join()
            print(*sums)

        if {registered == "before the import"}:
            atexit.register(handler)
        import clmem, numpy as np, pyopencl as cl
        # Check mode would read the lent buffer's guard behind the gate, on the main queue.
        pool, jobs, sums = clmem.Pool(check=False), queue.Queue(), []
        if {registered == "after the pool"}:
            atexit.register(handler)
        gate = cl.UserEvent(pool.context)
        held = pool.empty(1, "i4", queue=cl.CommandQueue(pool.context))
        held.fill(7, wait_for=[gate])
        waiter = threading.Thread(target=lambda: sums.append(held.read()[0]), daemon=True)
        waiter.start()
        threading.Thread(target=serve, daemon=True).start()
    """
    result = run_program(code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "2 2 7\n", "")


FATAL_MOMENTS = {
    "in the program": "is_early = True",
    "in an exit handler": "atexit.register(terminate)",
    "in an exit handler's thread": "atexit.register(lambda: (go.set(), thread.join()))",
    "in a module's finalizer": "sys.doomed = type('Doomed', (), {'__del__': terminate})()",
}


@needs_linux
@pytest.mark.skipif(not ctypes.util.find_library("stdc++"), reason="needs libstdc++")
@pytest.mark.parametrize("moment", FATAL_MOMENTS)
def test_another_librarys_fatal_error_stays_fatal(moment):
    code = f"""
        import atexit, ctypes, resource, sys, threading

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        terminate, go = ctypes.CDLL("libstdc++.so.6")._ZSt9terminatev, threading.Event()
        thread = threading.Thread(target=lambda: go.wait() and terminate(), daemon=True)
        thread.start()
        is_early = False
        {FATAL_MOMENTS[moment]}

        import clmem, pyopencl as cl
        pool = clmem.Pool()
        gate = cl.UserEvent(pool.context)
        pool.empty(64, "i4").fill(1, wait_for=[gate])
        print("ready", flush=True)
        if is_early:
            terminate()
    """
    result = run_program(code)
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "ready\n")


def test_no_line_of_stderr_is_lost_while_devices_are_tried_and_programs_built():
    code = """
        import os, sys, threading
        import clmem
        from clmem.devices import survey

        os.environ.pop("PYOPENCL_CTX", None)
        is_done, counts = threading.Event(), []

        def log(write):
            while not is_done.wait(0.002):
                counts.append(write())

        writers = [lambda: os.write(2, b"[line]"), lambda: print("[line]", end="", file=sys.stderr)]
        threads = [threading.Thread(target=log, args=[write]) for write in writers]
        for thread in threads:
            thread.start()
        with clmem.Pool() as pool:
            survey()
            try:
                pool.build("kernel void broken(")
            except clmem.BuildError:
                pass
        is_done.set()
        for thread in threads:
            thread.join()
        print(len(counts))
    """
    result = run_program(code)
    assert result.stderr.count("[line]") == int(result.stdout) > 0


def wakes():
    """Return how often each of clmem's threads has gone to sleep or been put aside."""
    found = {}
    for thread in threading.enumerate():
        if thread.name.startswith("clmem"):
            status = Path(f"/proc/self/task/{thread.native_id}/status").read_text()
            found[thread.name, thread.native_id] = re.findall(r"ctxt_switches:\s*(\d+)", status)
    return found


def leave_idle(queue):
    """Return pools with different pasts, and whatever those need kept."""
    pools = [clmem.Pool(cl.CommandQueue(queue.context)) for _ in range(6)]
    _unused, computing, spread, lending, trimmed, overdue = pools
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queues = [cl.CommandQueue(queue.context, properties=kind) for kind in (0, flag)]
    gate = cl.UserEvent(queue.context)

    x = computing.upload(np.ones(2 * MiB, np.int32))
    computing.run(computing.build(SOURCE).add, KiB, x, 1)
    for other in [*queues, cl.CommandQueue(queue.context)]:
        spread.zeros(KiB, np.int32, queue=other)
        lending.add_queue(other)
        cl.enqueue_fill_buffer(other, lending(KiB), b"\0", 0, KiB)
    lent = lending(KiB)
    with lending.zeros(KiB, np.int32).borrow():
        pass
    trimmed.empty(KiB, np.uint8).write_async(trimmed.host.zeros(KiB, np.uint8), wait_for=[gate])
    pinned = trimmed.host.empty(KiB, np.uint8)
    trimmed.trim()
    trimmed.host.trim()
    overdue.empty(3 * MiB, np.uint8).fill(0, wait_for=[gate])
    larger = overdue.empty(4 * MiB, np.uint8)
    open_gate(gate)
    return pools, queues, x, lent, pinned, larger


@needs_linux
@isolated
def test_an_idle_pool_wakes_no_thread():
    patch = pytest.MonkeyPatch()
    stage_transfers(patch)
    patch.setattr("clmem.memory.settings.copy_threads", lambda: 2)
    visit_all, visits = worker._visit_all, []
    # Not every kernel counts a thread's sleeps.
    patch.setattr(worker, "_visit_all", lambda: visits.append(None) or visit_all())
    _kept = leave_idle(clmem.Pool().queue)
    assert {name for name, _ in wakes()} == {"clmem-worker", "clmem-copy"}

    def is_quiet():
        before = wakes(), len(visits)
        # More than twice the time after which the worker looks at commands in flight.
        time.sleep(1.2)
        return (wakes(), len(visits)) == before

    time.sleep(0.2)
    assert eventually(is_quiet)
    assert visits
