"""Pooled OpenCL memory whose lifetime follows the commands that use it.

The names below are the whole public interface. The modules behind them may change.
"""

from .arguments import In, InOut, Out
from .buffer import Buffer
from .errors import (
    ArgumentError,
    BuildError,
    ClosedError,
    DeviceError,
    Error,
    OutOfBoundsError,
    OutOfMemoryError,
    ReleasedError,
    UninitializedError,
)
from .image import Image
from .installation import install
from .pitched import Pitched
from .pool import Pool
from .program import Kernel, Program
from .scope import Scope
from .stats import Stats

__all__ = [
    "ArgumentError",
    "Buffer",
    "BuildError",
    "ClosedError",
    "DeviceError",
    "Error",
    "Image",
    "In",
    "InOut",
    "Kernel",
    "Out",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "Pitched",
    "Pool",
    "Program",
    "ReleasedError",
    "Scope",
    "Stats",
    "UninitializedError",
    "install",
]
