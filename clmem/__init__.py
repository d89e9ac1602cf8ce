"""Pooled OpenCL memory whose lifetime follows the commands that use it.

The names below are the whole public interface. The modules behind them may change.
"""

import os
import sys


def _is_clmem_run() -> bool:
    """Return whether this is ``clmem run`` or ``python -m clmem run``, before its script."""
    if sys.argv[1:2] != ["run"]:
        return False
    name = sys.orig_argv[-len(sys.argv)].removeprefix("-m") if sys.argv[0] == "-m" else sys.argv[0]
    return os.path.basename(name).removesuffix(".exe") == "clmem"


# That script starts with NumPy and pyopencl not loaded, since they read variables as they load.
if not _is_clmem_run():
    # First, since `clmem run` loads more of clmem as this ends, which must not be half loaded.
    import pyopencl  # noqa: F401

    from .devices import list_devices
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
    from .interop.installation import install
    from .memory.buffer import Buffer
    from .memory.image import Image
    from .memory.pitched import Pitched
    from .memory.scope import Scope
    from .pool import Pool
    from .pressure.holders import Holder
    from .programs.host_arguments import In, InOut, Out
    from .programs.kernel import Kernel
    from .programs.program import Program
    from .stats import Stats

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Buffer",
    "BuildError",
    "ClosedError",
    "DeviceError",
    "Error",
    "Holder",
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
    "list_devices",
]
