"""What another thread does to a buffer in the middle of its move is not lost."""

import ctypes
import threading

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..support import KiB
from ..survival import must_not_wait_for
from ..table import REAL, intercept

RAMP = np.arange(KiB, dtype=np.int32)
LIMIT = 2 * RAMP.nbytes


@pytest.fixture
def pool(staged, make_pool):
    return make_pool(limit=LIMIT, spill=True, check=False)


@pytest.fixture
def buffer(pool):
    """An idle buffer, in a pool that has no pinned memory."""
    buffer = pool.upload(RAMP)
    pool.finish()
    pool.host.trim()
    return buffer


def while_pinning(action):
    """Return a context manager that calls `action` as memory is next pinned, with no lock held."""
    actions = [action]

    def pin(*arguments):
        if actions:
            actions.pop()()
        return REAL["clEnqueueMapBuffer"](*arguments)

    return intercept(clEnqueueMapBuffer=pin)


def test_a_write_while_the_copy_out_is_waited_for_is_kept(pool, buffer):
    thread, steps = threading.get_ident(), []

    def copy_out(*arguments):
        steps.append("copy")
        return REAL["clEnqueueReadBuffer"](*arguments)

    def ask(event, query, size, result, size_result):
        """The first copy seems to run until the write, which the pool's lock refuses, is done."""
        if steps == ["copy"] and threading.get_ident() == thread:
            steps.append("write")
            try:
                buffer.fill(7)
                pool.finish()
            except clmem.Error:
                steps.pop()
        code = REAL["clGetEventInfo"](event, query, size, result, size_result)
        if steps == ["copy"]:
            ctypes.c_int32.from_address(result).value = cl.command_execution_status.RUNNING
        return code

    with intercept(clEnqueueReadBuffer=copy_out, clGetEventInfo=ask):
        pool.empty(LIMIT, np.uint8)
    assert steps == ["copy", "write", "copy"]
    assert set(buffer.read()) == {7}


def test_a_buffer_that_becomes_busy_is_passed_over(pool, buffer, make_gate):
    _other, gate = pool.empty(KiB, np.int32), make_gate()
    with must_not_wait_for(gate), while_pinning(lambda: buffer.fill(7, wait_for=[gate])):
        pool.empty(KiB, np.int32)


def test_a_buffer_that_grows_is_saved_whole(pool, buffer):
    def grow():
        buffer.resize(KiB)
        buffer[10:].fill(7)
        pool.finish()

    buffer.resize(10)
    with while_pinning(grow):
        pool.empty(LIMIT, np.uint8)
    assert_array_equal(buffer.read(), [*range(10), *[7] * (KiB - 10)])


def test_a_write_on_the_host_follows_a_buffer_that_comes_back_meanwhile(pool, buffer):
    pool.empty(LIMIT, np.uint8)
    _rest = pool.host.empty(pool.host.stats().reserved_bytes - RAMP.nbytes, np.uint8)
    with while_pinning(lambda: buffer[:1].fill(7)):
        buffer.write(RAMP + 1)
    assert pool.stats().spilled_bytes == 0
    assert_array_equal(buffer.read(), RAMP + 1)


def test_a_write_while_the_host_copy_is_unpinned_is_kept(make_pool, monkeypatch):
    pool = make_pool(limit=LIMIT, host_limit=LIMIT, spill=True, check=False)
    buffer, empty = pool.upload(RAMP), np.empty
    pool.empty(LIMIT, np.uint8)
    with monkeypatch.context() as patches:
        patches.setattr(np, "empty", lambda *a: (patches.undo(), buffer.fill(7), empty(*a))[2])
        pool.host.empty(LIMIT, np.uint8)
    pool.empty(LIMIT, np.uint8)
    assert set(buffer.read()) == {7}
