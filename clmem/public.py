"""The whole public interface. The modules behind these names may change."""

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
