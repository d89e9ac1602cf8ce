"""A second copy of clmem, imported against the simulated pyopencl, and a device to run it on."""

import atexit
import functools
import gc
import importlib
import sys
import time
import types

import pyopencl as real
import pyopencl.cltypes

import clmem as _  # noqa: F401 (so that the copy imports nothing else for the first time)

from ..model import Model
from . import commands, objects
from .device import Device


def _simulated_pyopencl():
    cl = types.ModuleType("pyopencl")
    for name, value in vars(real).items():
        is_enumeration = name.islower() and isinstance(value, type)
        if is_enumeration or name in ("ImageFormat", "LocalMemory", "Sampler", "SVMPointer"):
            setattr(cl, name, value)
    for module in (objects, commands):
        vars(cl).update({k: v for k, v in vars(module).items() if not k.startswith("__")})
    cl.__file__, cl.__path__ = objects.__file__, []
    cl._cl = cl.array = cl
    cl.cltypes = pyopencl.cltypes
    return cl


cl = _simulated_pyopencl()


def _is_replaced(name):
    return name.partition(".")[0] in ("clmem", "pyopencl")


@functools.cache
def _load(has_housekeeper):
    """Return a copy of the package, and those of its modules that read the time."""
    originals = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_replaced(name)}
    try:
        sys.modules.update({"pyopencl": cl, "pyopencl.array": cl})
        package = importlib.import_module("clmem")
    finally:
        copies = [sys.modules.pop(name) for name in list(sys.modules) if _is_replaced(name)]
        sys.modules.update(originals)
    atexit.unregister(package.process._at_exit)
    if not has_housekeeper:
        package.housekeeper.stop(0)
    return package, [module for module in copies if vars(module).get("time") is time]


class World:
    """With no housekeeper, nothing flushes or polls behind a test's back, and time is simulated."""

    def __init__(self, kind, seed=0, *, has_housekeeper=False):
        self.cl = cl
        self.clmem, timed_modules = _load(has_housekeeper)
        self.device = Device(kind, seed)
        self.clock = self.device.clock
        if not has_housekeeper:
            for module in timed_modules:
                module.time = self.clock
        self.context = cl.Context(self.device)

    def queue(self, out_of_order=False):
        return cl.CommandQueue(self.context, properties=int(out_of_order))

    def pool(self, out_of_order=False, **settings):
        return self.clmem.Pool(self.queue(out_of_order), **settings)

    def gate(self):
        return cl.UserEvent(self.context)

    def assert_clean(self):
        """Call once the pools are closed and their arrays dropped."""
        if self.device.memories:
            gc.collect()
        assert self.device.violations == []
        assert [memory.size for memory in self.device.memories] == []


class SimulatedModel(Model):
    """Keeps its gates shut until a call that may wait really does. Any other wait is an error."""

    def __init__(self, world, **settings):
        self.world = world
        super().__init__(world.cl, world.clmem, world.context, **settings)

    def expect_wait(self):
        self.world.clock.rescue = self.open_gates

    def expect_allocation(self, nbytes):
        if self.limit:
            self.expect_wait()

    def begin_step(self):
        self.world.clock.rescue = None
        self.world.clock.note_progress()

    def perform(self, operation, seed):
        super().perform(operation, seed)
        assert self.world.device.violations == []

    def check_statistics(self):
        super().check_statistics()
        device = self.world.device
        pinned = self.pool.host.stats().reserved_bytes
        assert device.held_bytes(pinned=True) == pinned
        if not self.is_checking:  # Guard bands are off the books.
            reserved = self.pool.stats().reserved_bytes
            assert device.held_bytes() == reserved
            assert not self.limit or device.peak_bytes <= self.limit

    def close(self):
        super().close()
        self.world.assert_clean()
