"""Pooled OpenCL memory whose lifetime follows the commands that use it."""

import importlib
import os
import sys
import typing

__version__ = "0.1.0"


def _is_command() -> bool:
    """Return whether this process was started as ``clmem`` or as ``python -m clmem``."""
    name = sys.argv[0] if sys.argv else ""
    if name == "-m":
        name = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return os.path.basename(name).removesuffix(".exe") == "clmem"


# `clmem run` starts its script with NumPy and pyopencl not loaded, since they read variables then.
if typing.TYPE_CHECKING or not _is_command():
    from .public import *  # noqa: F403
    from .public import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        if name[:1].isupper() or name in ("install", "list_devices", "__all__"):
            public = importlib.import_module(".public", __name__)
            globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]
