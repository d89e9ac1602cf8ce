"""Exit, fork, spawn, and pools that nobody closes."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import clmem
from benchmarks import exit_cases
from clmem.devices import default_queue

from ..conftest import stage_transfers
from ..isolated import isolated
from ..support import SOURCE, KiB, MiB, eventually, has_ended, open_gate, run_program, unwatched
from ..survival import Cycle, start
from ..table import REAL
from ..watching import watch_calls, watch_chunks

DATA = np.arange(16 * KiB, dtype=np.int32)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="The system cannot fork.")


@pytest.mark.parametrize("case", exit_cases.CASES)
def test_the_exit_is_clean_and_prompt(case):
    problem, _ = exit_cases.run(case)
    assert problem is None, problem


def test_the_exit_waits_for_a_kernel_on_a_lent_buffer():
    result = run_program(r"""
        import numpy as np, pyopencl as cl, clmem

        pool = clmem.Pool()
        spin = cl.Program(pool.context, r'''
            kernel void spin(global uint *y, uint rounds) {
                for (uint i = 0; i < rounds; i++) *y = (*y ^ *y >> 7) * 1664525u + 1u;
                if (rounds) printf("ended\n");
            }''').build().spin
        lent = pool(4)
        spin(pool.queue, (1,), None, lent, np.uint32(0)).wait()
        spin(pool.queue, (1,), None, lent, np.uint32(50_000_000))
    """)
    assert result.stdout == "ended\n"


def fork(child):
    """Run `child` in a forked process, and return whether that ended well."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid:
        return os.waitpid(pid, 0)[1] == 0
    signal.alarm(20)
    try:
        child()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


@needs_fork
@isolated
def test_in_a_forked_child_the_pool_raises_and_calls_no_driver():
    pool = clmem.Pool()
    add, gate = pool.build(SOURCE).add, cl.UserEvent(pool.context)
    buffer, lent, pinned = pool.upload(DATA), pool(KiB), pool.host.copy(DATA)
    pool.run(add, DATA.size, buffer, 1)
    result = np.zeros_like(DATA)
    buffer.read_async(result, wait_for=[gate])
    pool.empty(KiB, np.uint8).release()

    witness = unwatched(cl.Buffer.from_int_ptr)(lent.int_ptr)
    references = witness.reference_count

    def spy(*arguments, **keywords):
        raise AssertionError("The child called the driver.")

    def child():
        with watch_calls(*REAL) as calls:
            use_the_pool()
        assert not calls

    def use_the_pool():
        for name in ("get_platforms", "enqueue_marker", "enqueue_fill_buffer", "enqueue_copy"):
            setattr(cl, name, spy)
        cl.Event.get_info = cl.Event.wait = cl.CommandQueue.flush = spy
        for call in (
            clmem.Pool,
            lambda: clmem.Pool(pool.queue),
            lambda: pool.empty(KiB, np.uint8),
            lambda: pool(KiB),
            lambda: pool.host.empty(KiB, np.uint8),
            lambda: pool.build(SOURCE),
            lambda: pool.run(add, 1, buffer, 1),
            lambda: buffer.write(DATA),
            lambda: buffer.fill(0, wait_for=[gate]),
            lambda: buffer.resize(MiB),
            lambda: buffer.borrow().__enter__(),
            buffer.read,
            pool.finish,
            pool.trim,
            pool.stats,
        ):
            with pytest.raises(clmem.DeviceError, match="spawn"):
                call()
        buffer.release()
        lent.release()
        assert witness.reference_count == references
        pool.close()
        gc.collect()

    assert fork(child)
    open_gate(gate)
    pool.finish()
    np.testing.assert_array_equal(result, DATA + 1)
    np.testing.assert_array_equal(pinned, DATA)


@needs_fork
@isolated
def test_a_child_forked_while_threads_are_inside_the_pool_does_not_hang():
    pool, is_done = clmem.Pool(), threading.Event()

    def work():
        while not is_done.is_set():
            assert not pool.zeros(KiB, np.int32).read().any()

    def child():
        with pytest.raises(clmem.DeviceError):
            pool.zeros(KiB, np.int32)
        pool.close()

    workers = [start(work), start(work)]
    assert all(fork(child) for _ in range(10))
    is_done.set()
    for worker in workers:
        worker.result(30)


@needs_fork
def test_a_forked_child_that_exits_in_the_usual_way_waits_for_nothing():
    result = run_program("""
        import ctypes, os, signal, sys, warnings
        import numpy as np, pyopencl as cl, clmem

        warnings.simplefilter("ignore", DeprecationWarning)
        with clmem.Pool() as pool:
            gate, pinned = cl.UserEvent(pool.context), pool.host.zeros(1000, np.int32)
            buffer = pool.zeros(1000, np.int32)
            buffer.write_async(np.ones(1000, np.int32), wait_for=[gate])
            if os.fork() == 0:
                signal.alarm(20)
                # End once Python has finalized: Intel's own exit handler may wait for its queues.
                libc = ctypes.CDLL(None)
                libc.__cxa_atexit(libc._exit, None, None)
                sys.exit()
            status = os.wait()[1]
            gate.set_status(0)
            print(status, buffer.read(pinned).sum())
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "0 1000\n", "")


def total(count):
    pool = clmem.Pool(limit=MiB)
    return int(pool.upload(np.ones(count, np.int32)).read().sum())


@needs_fork
@isolated
def test_a_child_forked_before_any_pool_may_make_its_own():
    def child():
        assert total(100) == 100

    assert fork(child)


def test_spawned_workers_each_make_a_pool_and_their_errors_come_back(capfd):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as workers:
        *fitting, too_big = (workers.submit(total, count) for count in (10, 20, 30, MiB))
        assert [future.result(60) for future in fitting] == [10, 20, 30]
        assert too_big.exception(60).requested == 4 * MiB
    assert capfd.readouterr().err == ""


@isolated
def test_a_pool_that_is_dropped_frees_its_memory_and_leaves_no_thread():
    stage_transfers(pytest.MonkeyPatch())
    queue = default_queue()

    def use_and_drop(in_cycles):
        pool, big = clmem.Pool(queue), np.ones(8 * MiB, np.uint8)
        pool.run(pool.build(SOURCE).add, 1, pool.zeros(1, np.int32), 1)
        pool.upload(big).read(big)
        pool.host.empty(KiB, np.uint8)
        lent = pool(MiB)
        if in_cycles:
            pool.on_pressure(lambda _: pool.trim())
            Cycle(pool.zeros(KiB, np.uint8), lent)
        # A second wrapper, whose count shows whether the pool still holds the memory.
        return unwatched(cl.Buffer.from_int_ptr)(lent.int_ptr)

    gc.disable()
    for in_cycles in (False, True):
        with watch_chunks() as chunks:
            witness = use_and_drop(in_cycles)
            if in_cycles:
                gc.collect()
            assert eventually(lambda witness=witness: witness.reference_count == 1)
            assert chunks.made
            assert eventually(lambda chunks=chunks: not chunks.held)
        assert eventually(lambda: threading.active_count() == 1), threading.enumerate()


@isolated
def test_closing_a_pool_and_dropping_its_out_of_order_queue_leaves_the_driver_running():
    """Intel's runtime stalls if a thread of its own is left to destroy that queue."""
    queue = default_queue()
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    witness = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, KiB)
    for _ in range(5):
        with clmem.Pool(cl.CommandQueue(queue.context, properties=flag)) as pool:
            pool.zeros(KiB, np.int32)
        del pool
        event = cl.enqueue_fill_buffer(queue, witness, b"\0", 0, KiB)
        queue.flush()
        assert eventually(lambda event=event: has_ended(event))


def test_what_a_dropped_pool_handed_out_stays_valid(make_queue):
    queue = make_queue()
    buffer, pinned = clmem.Pool(queue).upload(DATA), clmem.Pool(queue).host.copy(DATA)
    lent, result = clmem.Pool(queue)(DATA.nbytes), np.empty_like(DATA)
    gc.collect()
    time.sleep(0.1)
    cl.enqueue_copy(queue, lent, pinned)
    cl.enqueue_copy(queue, result, lent)
    np.testing.assert_array_equal(result, DATA)
    np.testing.assert_array_equal(buffer.read(), DATA)


@pytest.mark.parametrize("before", ["pass", "clmem.Pool()"], ids=["first pool", "second pool"])
def test_a_pool_made_by_a_late_exit_handler_does_not_hold_up_the_exit(before):
    code = f"""
        import atexit, sys

        @atexit.register
        def late():
            pool = clmem.Pool()
            x, gate = pool.upload(np.ones(1 << 20, "u1")), cl.UserEvent(pool.context)
            print(x.read().sum())
            x.write_async(np.ones(1 << 20, "u1"), wait_for=[gate])
            sys.survivors = pool, gate

        import clmem, numpy as np, pyopencl as cl
        {before}
    """
    result = run_program(code, timeout=30)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{MiB}\n", "")


def test_a_recording_left_open_does_not_hang_the_exit(tmp_path):
    code = f"""
        import threading, time, clmem
        from clmem.diagnostics.traces.writer import TraceWriter

        def stall(writer):
            has_stalled.set()
            time.sleep(600)

        def stall_the_worker():
            TraceWriter.flush = stall
            pool.empty(4, "u1")
            print(has_stalled.wait(20))

        import atexit, sys
        atexit.register(stall_the_worker)
        pool, has_stalled = clmem.Pool(), threading.Event()
        sys.survivors = pool.record({str(tmp_path / "trace.csv")!r})
        sys.survivors.__enter__()
    """
    assert run_program(code).stdout == "True\n"


def test_green_threads_are_not_put_to_sleep():
    result = run_program("""
        import threading, numpy as np, clmem

        threading.Thread.start = threading.Thread.run
        pool = clmem.Pool()
        print(pool.upload(pool.host.copy(np.ones(8 << 20, "u1"))).read().sum())
    """)
    assert result.stdout == f"{8 << 20}\n"


@isolated
def test_pools_that_know_each_other_s_queues_let_go_of_each_once_at_the_exit():
    first = clmem.Pool()
    pools = [first, clmem.Pool(first.queue), clmem.Pool(cl.CommandQueue(first.context))]
    sys.survivors = [pool(KiB) for pool in pools]
    assert [pool.active_blocks for pool in pools] == [1, 1, 1]
