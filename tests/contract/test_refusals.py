"""The real driver refuses a call. No command runs twice, and no other memory suffers."""

import contextlib
import functools
import itertools
import threading

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clmem

from ..conftest import change_traits
from ..launching import built
from ..support import eventually
from ..table import REAL, intercept, refuse

pytestmark = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")

OUT_OF_RESOURCES = cl.status_code.OUT_OF_RESOURCES


@contextlib.contextmanager
def one_refusal(number, code):
    """Refuse this thread's call of that number. Gives a list that then has the function's name."""
    calls, refused, thread, last = itertools.count(), [], threading.get_ident(), None

    def call(name, *arguments):
        nonlocal last
        if threading.get_ident() == thread:
            # How often a wait asks depends on the time, so it counts as one call.
            is_repeat, last = name == last == "clGetEventInfo", name
            if not is_repeat and next(calls) == number:
                refused.append(name)
                return refuse(name, arguments, code)
        return REAL[name](*arguments)

    with intercept(**{n: functools.partial(call, n) for n in REAL if "Release" not in n}):
        yield refused


def sweep(attempt):
    """Call ``attempt(refusal)`` with each call refused in turn. Return the refused functions."""
    names = set()
    for code in (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.INVALID_VALUE):
        for number in itertools.count():
            if not (refused := attempt(one_refusal(number, code))):
                break
            names.update(refused)
    return names


@pytest.mark.parametrize("index", [np.s_[:], np.s_[::-2]], ids=["whole", "through a temporary"])
def test_with_a_timeline_no_refusal_repeats_a_command(make_pool, context, tmp_path, index):
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    pool = make_pool(cl.CommandQueue(context, properties=profiling), check=False)
    add = built(context).add
    pool.zeros(4, np.int32)[::2].copy()  # Builds the kernel that copies views.

    def attempt(refusal):
        x, allowed = pool.zeros(8, np.int32), [{0}, {1}]
        pool.finish()
        with refusal as refused, contextlib.suppress(clmem.DeviceError):
            pool.run(add, x[index].size, x[index], 1)
            allowed = [{1}]
        assert set(x.read()[index]) in allowed, refused
        return refused

    with pool.record_timeline(tmp_path / "timeline.json"):
        names = sweep(attempt)
    assert {"clEnqueueNDRangeKernel", "clRetainEvent", "clGetCommandQueueInfo"} <= names


@pytest.mark.parametrize("all_buffers", [False, True])
def test_under_install_a_refusal_raises_or_changes_nothing(context, all_buffers):
    data = np.arange(64, dtype=np.int32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR

    def compute(queues):
        x = cla.to_device(queues[0], data)
        for queue in queues:
            x.finish()
            x = x.with_queue(queue) + 1
        plain, out = cl.Buffer(context, flags, hostbuf=x.get()), np.empty_like(data)
        cl.enqueue_copy(queues[0], out, plain)
        assert (out == data + 2).all()

    def attempt(refusal):
        with clmem.install(all_buffers=all_buffers) as installation:
            queues = [cl.CommandQueue(context), cl.CommandQueue(context)]
            with refusal as refused, contextlib.suppress(clmem.DeviceError):
                compute(queues)
            compute(queues)
            for pool in installation.pools:
                assert eventually(lambda pool=pool: not pool.stats().live_bytes), refused
                pool.close()  # Or it would learn of the next attempt's queues.
        return refused

    assert "clCreateBuffer" in sweep(attempt)


def test_a_launch_with_too_few_resources_ends_at_once(make_pool):
    pool, hooked = make_pool(spill=True, timeout=None, check=False), []
    x, bystander = pool.zeros(64, np.int32), pool.zeros(64, np.int32)
    pool.on_pressure(hooked.append)
    with (
        intercept(clEnqueueNDRangeKernel=lambda *arguments: OUT_OF_RESOURCES),
        pytest.raises(clmem.ArgumentError, match=r"local_size \(8,\).*registers, local memory"),
    ):
        pool.run(built(pool.context).add, 64, x, 1, local_size=8)
    assert (hooked, pool.stats().spilled_bytes, bystander.read().any()) == ([], 0, False)


def test_on_a_full_device_the_same_refusal_is_a_shortage(make_pool, monkeypatch):
    change_traits(monkeypatch, total_memory=500)
    pool, codes = make_pool(check=False), [OUT_OF_RESOURCES]
    x = pool.zeros(64, np.int32)

    def launch(*arguments):
        return codes.pop() if codes else REAL["clEnqueueNDRangeKernel"](*arguments)

    with intercept(clEnqueueNDRangeKernel=launch):
        pool.run(built(pool.context).add, 64, x, 1)
    assert set(x.read()) == {1}
