"""Where a wait inside the driver does work, a thread of clmem's makes it for the caller."""

import ctypes
import signal
import threading
from _thread import interrupt_main

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.pool import engine_of

from ..conftest import change_traits
from ..isolated import isolated
from ..support import eventually, has_ended, open_gate
from ..survival import start
from ..table import REAL, intercept


@pytest.fixture
def waiting():
    """Give the threads that are inside a wait for an unfinished event. The wait is only played."""
    threads = set()

    def wait(count, events):
        first = cl.Event.from_int_ptr(ctypes.c_size_t.from_address(events).value)
        if not has_ended(first):
            threads.add(threading.get_ident())
            eventually(lambda: has_ended(first), seconds=60)
            threads.remove(threading.get_ident())
        return REAL["clWaitForEvents"](count, events)

    with intercept(clWaitForEvents=wait):
        yield threads


@pytest.fixture
def held_back(make_pool, make_gate, monkeypatch):
    """Return a function that gives a buffer of sevens, and the gate that its fill waits for."""

    def make(wait_does_work=True):
        change_traits(monkeypatch, wait_does_work=wait_does_work)
        buffer, gate = make_pool(check=False).zeros(4, np.int32), make_gate()
        buffer.read()
        buffer.fill(7, wait_for=[gate])
        return buffer, gate

    return make


@pytest.mark.parametrize("wait_does_work", [True, False])
def test_only_such_a_driver_is_waited_in(waiting, held_back, wait_does_work):
    buffer, gate = held_back(wait_does_work)
    read = start(buffer.read)
    assert eventually(lambda: waiting, seconds=20 if wait_does_work else 0.3) == wait_does_work
    open_gate(gate)
    assert read.result(30).tolist() == [7] * 4


def test_ctrl_c_leaves_that_thread_behind_and_the_next_wait_gets_another(
    waiting, held_back, request
):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    buffer, gate = held_back()
    for count in (1, 2):
        start(lambda count=count: eventually(lambda: len(waiting) == count) and interrupt_main())
        with pytest.raises(KeyboardInterrupt):
            buffer.read()
    assert threading.get_ident() not in waiting
    open_gate(gate)
    assert buffer.read().tolist() == [7] * 4
    assert eventually(lambda: not waiting)


def test_more_callers_than_threads_are_all_served(waiting, held_back):
    buffer, gate = held_back()
    reads = [start(buffer.read) for _ in range(40)]
    assert eventually(lambda: len(waiting) == 32)
    open_gate(gate)
    assert all(read.result(30).tolist() == [7] * 4 for read in reads)


def test_the_caller_does_not_wait_for_a_thread_that_the_driver_keeps(held_back):
    buffer, gate = held_back()
    known, may_return = {thread.ident for thread in threading.enumerate()}, threading.Event()

    def wait(count, events):
        if threading.get_ident() not in known and not has_ended(gate):
            open_gate(gate)
            may_return.wait(60)
        return REAL["clWaitForEvents"](count, events)

    with intercept(clWaitForEvents=wait):
        assert buffer.read().tolist() == [7] * 4
        may_return.set()


def test_a_kernel_s_large_array_fits_on_the_stack_of_a_thread_that_waits(pool, request):
    if not engine_of(pool).traits.wait_does_work:
        pytest.skip("This driver runs no kernel on a thread that waits.")
    run_with_large_array(request)


@isolated
def run_with_large_array():
    threading.stack_size(256 << 10)
    source = """
    kernel void last(global int *y, int count) {
        volatile int values[100000];
        for (int i = 0; i < count; i++) values[i] = i;
        y[get_global_id(0)] = values[count - 1];
    }"""
    with clmem.Pool(check=False) as pool:
        y = pool.zeros(256, np.int32)
        for _ in range(5):
            pool.build(source).last(256, y, 100_000, local_size=1)
            assert (y.read() == 99_999).all()
