"""The public surface is exactly this. A change here is a change of the contract."""

import dataclasses
import importlib.metadata
import inspect
import pickle
import types

import pyopencl as cl
import pytest

import clmem

HANDLE = """shape ndim dtype size nbytes capacity_bytes queue release read write read_async
    write_async fetch copy_from pool"""
ALLOCATORS = "empty zeros empty_like zeros_like upload pitched image"
MEMORY_POOL = "allocate free_held stop_holding held_blocks active_blocks managed_bytes active_bytes"
GEOMETRY, ORDER = "local_size=None, global_offset=None, round_up=False", "queue=None, wait_for=None"
LIMITS = "device=None, limit=None, host_limit=None"
MODES = "check=None, spill=False, track=None, profile=False"
CLASSES = {
    "Pool": f"""{ALLOCATORS} queue context device alignment limit host_limit scope build run map
        stats trim finish close on_pressure report record host add_queue {MEMORY_POOL}
        holders reset_peak record_timeline apply""",
    "Buffer": f"{HANDLE} fill resize borrow reshape view copy item",
    "Pitched": f"{HANDLE} fill pitch",
    "Image": f"{HANDLE} format",
    "Scope": f"{ALLOCATORS} keep",
    "Program": "",
    "Kernel": "name max_group_size",
    "In": "",
    "Out": "",
    "InOut": "",
    "Holder": "",
    "Stats": "spilled_bytes",
}
ERRORS = {
    "Error": [Exception],
    "ArgumentError": [TypeError, ValueError],
    "BuildError": [RuntimeError],
    "ClosedError": [RuntimeError],
    "DeviceError": [RuntimeError],
    "OutOfBoundsError": [IndexError],
    "OutOfMemoryError": [MemoryError, cl.MemoryError],
    "ReleasedError": [ValueError],
    "UninitializedError": [ValueError],
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_package_exports_exactly_these_names():
    found = {n for n in public(clmem) if not isinstance(getattr(clmem, n), types.ModuleType)}
    assert found == set(clmem.__all__) == {*CLASSES, *ERRORS, "install", "list_devices"}
    assert all(getattr(clmem, name).__doc__ for name in found)


def test_the_version_is_the_installed_one():
    assert clmem.__version__ == importlib.metadata.version("clmem")


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_exactly_these_attributes(name):
    assert public(getattr(clmem, name)) == set(CLASSES[name].split())


def test_objects_have_no_further_attributes(pool):
    assert public(pool) == public(clmem.Pool)
    assert public(pool.scope()) == public(clmem.Scope)
    assert public(pool.empty(1, "u1")[:]) == public(clmem.Buffer)
    assert public(pool.host) == {
        "empty",
        "zeros",
        "copy",
        "stats",
        "trim",
        "on_pressure",
        "holders",
    }
    assert public(pool.on_pressure(print)) == {"remove"}


def test_statistics_have_these_fields():
    sizes = ["requested", "live", "pending", "idle", "reserved", "peak_reserved"]
    counts = ["allocations", "driver_allocations", "driver_releases"]
    names = [field.name for field in dataclasses.fields(clmem.Stats)]
    assert names == [f"{size}_bytes" for size in sizes] + counts + ["spilled_bytes"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (clmem.Pool, f"queue=None, *, {LIMITS}, timeout=0, {MODES}"),
        (clmem.Pool.empty, "self, shape, dtype, *, queue=None"),
        (clmem.Pool.zeros, "self, shape, dtype, *, queue=None"),
        (clmem.Pool.upload, "self, array, dtype=None, *, queue=None"),
        (clmem.Pool.empty_like, "self, prototype, dtype=None, *, queue=None"),
        (clmem.Pool.zeros_like, "self, prototype, dtype=None, *, queue=None"),
        (clmem.Buffer.copy, f"self, *, {ORDER}"),
        (clmem.Pool.build, "self, source, options=()"),
        (clmem.Pool.trim, "self, keep=0"),
        (clmem.Pool.run, f"self, kernel, global_size, *args, {GEOMETRY}, {ORDER}"),
        (clmem.Pool.map, "self, step, items, *, depth=None"),
        (clmem.Buffer.fetch, f"self, *, {ORDER}"),
        (clmem.Buffer.write, f"self, array, *, {ORDER}"),
        (clmem.Buffer.read, f"self, out=None, *, {ORDER}"),
        (clmem.Buffer.fill, f"self, value, *, {ORDER}"),
        (clmem.Buffer.copy_from, f"self, other, *, {ORDER}"),
        (clmem.Buffer.resize, "self, shape, *, preserve=True"),
        (clmem.Buffer.borrow, "self, queue=None"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_parameters_keep_their_names_and_defaults(function, expected):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert str(bare) == f"({expected})"


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_what_callers_would_catch_and_survives_pickling(name):
    error = pickle.loads(pickle.dumps(getattr(clmem, name)("why")))
    assert all(isinstance(error, base) for base in [clmem.Error, *ERRORS[name]])
    assert (type(error).__name__, str(error)) == (name, "why")
