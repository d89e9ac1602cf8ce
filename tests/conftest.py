"""Fixtures for tests on a real driver: the one that ``clmem.Pool()`` would pick."""

import collections
import contextlib
import dataclasses

import pyopencl as cl
import pyopencl.characterize
import pytest

import clmem
from clmem.devices import default_queue, traits
from clmem.engine import overlook_queues, overlook_user_events, watch_pyopencl

from .clocks import PacedClock, using


def pytest_addoption(parser):
    parser.addoption(
        "--staged",
        action="store_true",
        help="stage transfers through pinned memory, as on a GPU, whatever the device",
    )


def change_traits(monkeypatch, **changes):
    """Pools made from here on take their driver to have these traits."""
    traits_of = traits.traits_of
    monkeypatch.setattr(
        traits, "traits_of", lambda device: dataclasses.replace(traits_of(device), **changes)
    )


def stage_transfers(monkeypatch):
    change_traits(monkeypatch, has_own_memory=True)


@pytest.fixture(autouse=True)
def _staged_option(request, monkeypatch):
    if request.config.getoption("--staged"):
        stage_transfers(monkeypatch)


@pytest.fixture(autouse=True)
def _no_user_events_or_queues_yet():
    watch_pyopencl()  # Or the first test that lends would meet all earlier tests' queues.
    overlook_queues()
    overlook_user_events()


@pytest.fixture
def staged(monkeypatch):
    """Pools made from here on stage their transfers, as they do on a GPU."""
    stage_transfers(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def context():
    # Before any other platform query, so that the `cpu` extra can still be loaded.
    return default_queue().context


@pytest.fixture(scope="session")
def recent_queues(context):
    """Keeps out-of-order queues for some tests longer.

    If one is dropped just as its last command ends, Intel's runtime destroys it on a thread of its
    own, which then waits for itself. With two processors, no command runs after that.
    """
    queues = collections.deque(maxlen=32)
    yield queues
    queues.clear()


@pytest.fixture
def make_queue(context, recent_queues):
    def make(out_of_order=False):
        flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        queue = cl.CommandQueue(context, properties=flag if out_of_order else 0)
        if out_of_order:
            recent_queues.append(queue)
        return queue

    return make


def open_all(gates):
    for gate in gates:
        if gate.command_execution_status > 0:
            gate.set_status(cl.command_execution_status.COMPLETE)


@pytest.fixture
def set_clock():
    """Return a function that runs clmem's clock at a rate from now on, and returns the clock."""
    with contextlib.ExitStack() as clocks:
        yield lambda rate: clocks.enter_context(using(PacedClock(rate)))


@pytest.fixture
def gates():
    """The test's gates. Any that it leaves shut are opened before its pools close."""
    return []


@pytest.fixture
def make_gate(context, gates):
    """Return a function that makes a user event, to hold commands back with."""

    def make():
        gates.append(cl.UserEvent(context))
        return gates[-1]

    return make


@pytest.fixture
def make_pool(make_queue, gates):
    """Return a function that makes a pool, by default on a new in-order queue."""
    pools = []

    def make(queue=None, **settings):
        pools.append(clmem.Pool(queue or make_queue(), **settings))
        return pools[-1]

    yield make
    open_all(gates)
    for pool in pools:
        pool.close()


@pytest.fixture
def pool(make_pool):
    return make_pool()


@pytest.fixture
def needs_svm(pool):
    if not cl.characterize.has_coarse_grain_buffer_svm(pool.device):
        pytest.skip("The device has no SVM.")


@pytest.fixture
def save(tmp_path):
    """Return a function that writes a trace file, and gives its path."""

    def save(contents):
        path = tmp_path / "trace.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return str(path)

    return save
