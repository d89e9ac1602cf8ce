"""Helpers that several test files share."""

import ctypes
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pyopencl as cl
import pytest

from clmem.engine import diversion_of
from clmem.pool import engine_of

ROOT = Path(__file__).resolve().parent.parent
KiB, MiB = 1 << 10, 1 << 20

SOURCE = """
kernel void scale(global const float *x, global float *y, float factor) {
    y[get_global_id(0)] = x[get_global_id(0)] * factor;
}
kernel void add(global int *y, int amount) { y[get_global_id(0)] += amount; }
kernel void set(global int *y, int value) { y[get_global_id(0)] = value; }
kernel void copy(global const int *x, global int *y) { y[get_global_id(0)] = x[get_global_id(0)]; }
"""


def open_gate(gate):
    gate.set_status(cl.command_execution_status.COMPLETE)


def has_ended(event):
    return event.command_execution_status <= 0


def eventually(condition, seconds=20):
    """Return whether `condition` comes true. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def unwatched(function):
    """Return one of pyopencl's compiled functions in a form that clmem cannot see, like C code."""
    return diversion_of(function).unwatched


def books_of(pool):
    """Return the pool's counters as they stand. `stats` would bring them up to date first."""
    return engine_of(pool).state.cache


def makes_sub_buffers(pool):
    """With none, views that start inside a buffer take temporaries, and no guard is in front."""
    return engine_of(pool).traits.makes_sub_buffers


def traffic(pool):
    """Return the bytes that were copied to the host to make room, and those copied back."""
    return engine_of(pool).state.spill_traffic()


def require_dask_clusters():
    pytest.importorskip("distributed")
    if sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version"):
        pytest.skip("Under Wine, Dask never ends calibrating its clock")


def python(*arguments, timeout=90, env=None, cwd=None):
    """Run Python on this checkout, and return the completed process with its output as text."""
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), **(env or {})},
    )


def run_program(code, **options):
    return python("-c", textwrap.dedent(code), **options)
