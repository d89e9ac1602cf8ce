"""The exceptions that clmem raises."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from .stats import Stats

HOW_TO_APPLY = (
    "pool.apply(function, buffer) calls a function with a pyopencl array in its place, "
    "and `with buffer.borrow() as array:` gives you one."
)


class Error(Exception):
    """The base of every clmem error."""


class ArgumentError(Error, TypeError, ValueError):
    """A call was refused because of its arguments, and changed nothing."""


class ResizedError(ArgumentError):
    """A call lost a race with a resize."""

    # Given at each raise, since an `__init__` in Python must not run under a pool's lock.
    TEXT = "Another thread resized a buffer during this call."


class BadIndexError(ArgumentError, IndexError):
    """An index was refused, so callers may catch what NumPy would raise."""


class RegionError(ArgumentError, cl.LogicError):
    """A sub-region of a lent buffer was refused, so callers may catch what pyopencl would raise."""

    # pyopencl's own versions of these expect a driver record.
    code: Any = cl.status_code.INVALID_VALUE
    routine: Any = "clCreateSubBuffer"
    what: Any = property(str)

    def __str__(self) -> str:
        return str(self.args[0])


class ReleasedError(Error, ValueError):
    """A handle was used after its release."""


class ClosedError(Error, RuntimeError):
    """A pool or scope was used after it closed."""


class ClosedHandleError(ReleasedError, ClosedError):
    """A handle died because its pool closed, so callers may catch either cause."""


class BuildError(Error, RuntimeError):
    """OpenCL C did not compile. ``log`` is what the compiler said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class DeviceError(Error, RuntimeError):
    """There is no device, a command failed, or the process has forked."""


class UnknownDeviceError(ArgumentError, DeviceError):
    """`device` names none of the devices, so callers may catch either cause."""


class LaunchResourcesError(ArgumentError, DeviceError):
    """The device cannot run a work-group of this launch, so callers may catch either cause."""


class DriverShortageError(DeviceError):
    """The driver said that it is out of memory, which the recovery ladder may mend."""


class OutOfBoundsError(Error, IndexError):
    """Check mode saw a write just before or past a buffer."""


class UninitializedError(Error, ValueError):
    """Check mode saw a read of a buffer that nothing could have written."""


class OutOfMemoryError(Error, MemoryError, cl.MemoryError):
    """A request of ``requested`` bytes did not fit. ``stats`` is the pool at that moment."""

    def __init__(
        self, message: str, requested: int = 0, limit: int = 0, stats: Stats | None = None
    ) -> None:
        super().__init__(message)
        self.requested = requested
        self.limit = limit
        self.stats = stats

    # pyopencl's handlers read these three, and its own versions expect a driver record.
    code: Any = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
    routine: Any = "clmem"
    what: Any = property(str)

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.requested, self.limit, self.stats)


# Tracebacks and pickles show the names that users import.
for _public in (Error, *Error.__subclasses__()):
    _public.__module__ = "clmem"


class TraceFileError(Error, OSError):
    """A trace, or a picture of one, could not be opened or written."""

    @classmethod
    def because(cls, failure: str, cause: OSError) -> TraceFileError:
        error = cls(f"{failure}: {cause.strerror or cause}.")
        error.errno = cause.errno
        return error
