"""Ctrl-C, in a wait or anywhere in a loop, leaves the pool usable and its books right."""

import contextlib
import ctypes
import gc
import itertools
import random
import signal
import threading
import time
from functools import partial

import numpy as np
import pyopencl as cl
import pytest

import clmem

from ..conftest import stage_transfers
from ..isolated import isolated
from ..kinds import SHAPE, kind_named
from ..launching import let_overtake
from ..support import SOURCE, KiB, MiB, eventually, open_gate
from ..survival import alarm, assert_all_returns, collector_off, intrusion, must_not_wait_for
from ..table import REAL, intercept

DATA = np.arange(64 * KiB, dtype=np.int32)
needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")


@isolated
def test_ctrl_c_ends_every_kind_of_wait():
    pool = clmem.Pool(limit=MiB, host_limit=MiB, timeout=None, check=False)
    copy = pool.build(SOURCE).copy

    def interrupt_waits(gate):
        buffer, pinned = pool.upload(DATA), pool.host.copy(DATA)
        pool.run(copy, 1, buffer, clmem.Out(np.empty(1, np.int32)))
        pool.zeros(DATA.size, np.int32).write_async(pool.host.copy(DATA), wait_for=[gate])
        for wait in (
            buffer.read,
            partial(buffer.read, pinned),
            partial(buffer.write, pinned),
            partial(pool.run, copy, 1, buffer, clmem.Out(np.empty(1, np.int32))),
            pool.finish,
            pool.close,
            # For the device to make room, and then for other threads to.
            partial(pool.empty, MiB - DATA.nbytes, np.uint8),
            partial(pool.host.empty, MiB - DATA.nbytes, np.uint8),
            partial(pool.empty, MiB, np.uint8),
            partial(pool.host.empty, MiB, np.uint8),
        ):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.08, signal.raise_signal, [signal.SIGINT]).start()
                wait()
        open_gate(gate)
        np.testing.assert_array_equal(buffer.read(), DATA)

    with collector_off():
        interrupt_waits(cl.UserEvent(pool.context))
    gc.collect()
    assert_all_returns(pool)


def one_round(pool, add, queue):
    with pool.upload(DATA) as buffer:
        pool.run(add, DATA.size, buffer, 1)
        pool.run(add, DATA.size, buffer, 1, queue=queue)
        buffer.resize(DATA.size + KiB)
        result = pool.host.empty(DATA.size, np.int32)
        buffer[: DATA.size].read_async(result)
    pool(KiB)
    pool.finish()
    assert (result == DATA + 2).all()


def assert_is_sound(pool, add, queue):
    one_round(pool, add, queue)
    buffers = [pool.upload(DATA + number) for number in range(3)]
    arrays = [pool.host.copy(DATA + number) for number in range(3)]
    for number, (buffer, array) in enumerate(zip(buffers, arrays, strict=True)):
        assert (buffer.read() == DATA + number).all()
        assert (array == DATA + number).all()
    del buffers, arrays, buffer, array
    gc.collect()
    assert_all_returns(pool)


def press_ctrl_c():
    raise KeyboardInterrupt


def test_ctrl_c_at_any_step_leaves_the_pool_sound(make_pool, make_queue):
    pool, queue = make_pool(limit=MiB, host_limit=4 * MiB), make_queue()
    add = pool.build(SOURCE).add
    with collector_off():
        for step in itertools.count():
            one_round(pool, add, queue)
            with contextlib.suppress(KeyboardInterrupt), intrusion(step, press_ctrl_c) as reached:
                one_round(pool, add, queue)
                pool.trim()
                pool.host.trim()
            if not reached:
                break
            try:
                assert_is_sound(pool, add, queue)
            except Exception as error:
                raise AssertionError(f"After Ctrl-C at {reached[0]}") from error
    assert step > 30


@needs_timer
@isolated
def test_real_signals_in_a_loop_leave_the_pool_sound():
    pool = clmem.Pool(limit=MiB, host_limit=4 * MiB)
    add, queue = pool.build(SOURCE).add, cl.CommandQueue(pool.context)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    one_round(pool, add, queue)
    with collector_off():
        for turn in range(200):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                # Python drops an interrupt that lands in a finalizer, which must not be clmem's.
                for _ in range(1000):
                    one_round(pool, add, queue)
            if turn % 10 == 9:
                assert_is_sound(pool, add, queue)


@needs_timer
@isolated
def test_a_signal_handler_may_make_any_call_at_any_moment():
    pool = clmem.Pool()
    add, queue = pool.build(SOURCE).add, cl.CommandQueue(pool.context)

    def handle():
        one_round(pool, add, queue)
        pool.trim()
        pool.host.trim()

    for _ in range(100):
        with alarm(random.uniform(1e-5, 2e-3), handle) as reached:
            while not reached:
                one_round(pool, add, queue)
    assert_is_sound(pool, add, queue)


@needs_timer
@pytest.mark.parametrize("kind", ["buffer", "view", "pitched", "image", "fill"])
@isolated
def test_a_real_signal_does_not_wait_for_a_transfer_behind_unseen_work(kind):
    """Nothing that the interrupt unwinds may wait for the transfer as it is dropped."""
    pool = clmem.Pool(check=False)
    # The first pinning takes longer than any of the timers below.
    out = pool.host.empty(SHAPE, np.int32)
    if kind == "fill":
        # No driver fills with three bytes, so these are written from the host.
        handle, expected = pool.empty(10, "S3"), b"abc"
        transfers = [partial(handle.fill, expected)]
    else:
        handle, expected = kind_named(kind, pool.queue.device).make(pool), np.ones(SHAPE, np.int32)
        transfers = [partial(handle.write, expected), partial(handle.read_async, out)]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with collector_off():
        for transfer in transfers * 150:
            gate = cl.UserEvent(pool.context)
            cl.enqueue_barrier(pool.queue, wait_for=[gate])
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 4e-4))
                for _ in range(50):
                    transfer()
                # A signal that comes just before a sleep does not cut it short.
                eventually(lambda: False)
            open_gate(gate)
            pool.finish()
    assert (handle.read() == expected).all()


@pytest.mark.parametrize("name", ["fill", "write", "run"])
def test_an_interrupted_write_comes_before_the_next_read_or_not_at_all(make_pool, make_queue, name):
    pool, other = make_pool(check=False), make_queue()
    x, early = pool.empty(1, np.int32), pool.host.empty(1, np.int32)
    write = {
        "fill": partial(x.fill, 1),
        "write": partial(x.write, np.int32([1])),
        # An array of no dimensions is converted in Python, which gives the launch its steps.
        "run": partial(pool.run, pool.build(SOURCE).add, 1, x, np.array(1)),
    }[name]
    for step in itertools.count():
        x.fill(0)
        pool.finish()
        gate = cl.UserEvent(pool.context)
        cl.enqueue_barrier(pool.queue, wait_for=[gate])
        with contextlib.suppress(KeyboardInterrupt), intrusion(step, press_ctrl_c) as reached:
            write()
        x.read_async(early, queue=other)
        let_overtake(other)
        open_gate(gate)
        pool.finish()
        assert early == x.read(), reached
        if not reached:
            break
    assert step > 1


def stage_with_threads():
    patch = pytest.MonkeyPatch()
    stage_transfers(patch)
    patch.setattr("clmem.memory.settings.copy_threads", lambda: 4)


def strikes(call):
    """Yield ways to intrude on `call`: at each of its steps, then with signals over its length."""
    for step in itertools.count():
        with intrusion(step, lambda: None) as reached:
            call()
        if not reached:
            break
        yield partial(intrusion, step)
    started = time.perf_counter()
    call()
    seconds = min(time.perf_counter() - started, 0.05)
    for part in range(1, 21):
        yield partial(alarm, seconds * part / 20)


@needs_timer
@isolated
def test_ctrl_c_at_any_moment_of_a_large_staged_transfer_leaves_no_copy_running():
    stage_with_threads()
    array = np.ones(6 * MiB, np.uint8)
    pool, out = clmem.Pool(check=False), np.empty_like(array)
    x = pool.upload(array)
    for transfer in (partial(x.write, array), partial(x.read, out)):
        for strike in strikes(transfer):
            with contextlib.suppress(KeyboardInterrupt), strike(press_ctrl_c) as reached:
                transfer()
            out[::-KiB] = 7
            # This gives the copy threads their turn.
            x.write(array)
            pool.finish()
            assert (out[::-KiB] == 7).all(), reached
    assert x.read(out).all()
    x.release()
    gc.collect()
    assert_all_returns(pool)
    pool.close()


@needs_timer
@isolated
def test_a_signal_handler_may_close_the_pool_during_a_large_staged_transfer():
    stage_with_threads()
    queue, array = clmem.Pool().queue, np.ones(4 * MiB, np.uint8)
    for name in ("write", "read"):
        with clmem.Pool(queue, check=False) as model:
            for strike in strikes(partial(getattr(model.upload(array), name), array)):
                pool = clmem.Pool(queue, host_limit=4 * MiB, check=False)
                x = pool.upload(array)
                pool.finish()
                with contextlib.suppress(clmem.ClosedError), strike(pool.close) as reached:
                    getattr(x, name)(array)
                if reached:
                    assert not pool.stats().live_bytes, reached
                    with pytest.raises(clmem.ClosedError):
                        x.read()
                assert array.all()
                pool.close()
    assert eventually(lambda: all(t.name != "clmem-copy" for t in threading.enumerate()))


@isolated
def test_an_exception_at_any_step_of_a_gated_upload_neither_blocks_nor_frees_its_source():
    def fail(error):
        raise error

    pool = clmem.Pool(check=False)
    x = pool.empty(KiB, np.uint8)
    for error, is_pinned in itertools.product((KeyboardInterrupt, TimeoutError), (False, True)):
        for step in itertools.count():
            x.fill(0)
            pool.finish()
            gate = cl.UserEvent(pool.context)
            source = (pool.host if is_pinned else np).empty(KiB, np.uint8)
            source.fill(1)
            with contextlib.suppress(error), intrusion(step, partial(fail, error)) as reached:
                x.write_async(source, wait_for=[gate])
            del source
            successor = pool.host.empty(KiB, np.uint8)
            successor.fill(9)
            open_gate(gate)
            assert x.read().max() <= 1, (error, reached)
            if not reached:
                break
        assert step > 3


@isolated
def test_ctrl_c_ends_a_wait_for_memory_to_be_pinned():
    stage_transfers(pytest.MonkeyPatch())
    pool = clmem.Pool()
    gate = cl.UserEvent(pool.context)
    wait_list = ctypes.c_size_t(gate.int_ptr)

    def held_back(*arguments):
        mapped = REAL["clEnqueueMapBuffer"](
            *arguments[:6], 1, ctypes.addressof(wait_list), *arguments[8:]
        )
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        return mapped

    with intercept(clEnqueueMapBuffer=held_back), must_not_wait_for(gate):
        with pytest.raises(KeyboardInterrupt):
            pool.host.empty(MiB, np.uint8)
    open_gate(gate)
    assert not pool.host.zeros(MiB, np.uint8).any()
    assert_all_returns(pool)
