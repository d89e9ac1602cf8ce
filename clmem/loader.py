"""Finds the OpenCL library that pyopencl has loaded. A second one might see other drivers."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path

import pyopencl as cl


def opencl_libraries() -> list[ctypes.CDLL]:
    """Return the libraries in which to look for an OpenCL function, in that order."""
    if sys.platform == "win32":
        # pyopencl's wheels bring a loader under a name of their own. Given a name alone, Windows
        # returns the library that is already loaded, wherever that came from.
        bundled = Path(cl.__file__).parent.with_name("pyopencl.libs").glob("opencl*.dll")
        return [ctypes.WinDLL(next((path.name for path in bundled), "OpenCL.dll"))]
    # Oclgrind preloads itself. The handle of pyopencl's extension module reaches its loader.
    return [ctypes.CDLL(None), ctypes.CDLL(sys.modules[cl.Context.__module__].__file__)]
