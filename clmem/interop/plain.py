"""Serves ``pyopencl.Buffer(...)`` from a pool, where the program cannot tell the difference."""

from __future__ import annotations

import functools
from operator import index
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..devices.unpooled import driver_buffer
from ..engine.loans import lent_buffer
from ..errors import OutOfMemoryError, RegionError
from ..memory.lending import LentBuffer
from ..pool import engine_of
from .patches import Patches
from .pools import Pools
from .tally import SEVERAL_DEVICES, SHORTAGE, left_to_driver

_READ_WRITE, _COPY = int(cl.mem_flags.READ_WRITE), int(cl.mem_flags.COPY_HOST_PTR)
_ACCESSES = (0, _READ_WRITE, int(cl.mem_flags.READ_ONLY), int(cl.mem_flags.WRITE_ONLY))
_ACCESS = sum(_ACCESSES)
_SERVED_FLAGS = frozenset(access | copy for access in _ACCESSES for copy in (0, _COPY))


class PlainBuffer(LentBuffer):
    """A lent buffer with the flags that were asked for. Its block is always READ_WRITE."""

    __slots__ = ()

    _flags: int

    @property
    def flags(self) -> int:  # type: ignore[override]
        return self._flags

    def get_info(self, param: Any, /) -> object:
        return self._flags if param == cl.mem_info.FLAGS else super().get_info(param)

    def release(self) -> None:
        if "_loan" in vars(self):
            super().release()
        else:
            cl.Buffer.release(self)  # It raises.

    def get_sub_region(self, origin: int, size: int, flags: int = 0) -> cl.Buffer:
        own, asked = self._flags & _ACCESS, flags & _ACCESS
        if asked and own not in (0, _READ_WRITE, asked):
            raise RegionError("A sub-region cannot have an access flag that its buffer lacks.")
        region = super().get_sub_region(origin, size, flags)
        return with_flags(region, flags | (self._flags & ~_ACCESS if asked else self._flags))


def with_flags(buffer: cl.Buffer, flags: int) -> cl.Buffer:
    vars(buffer)["_flags"] = flags
    return buffer


def reason_in_flags(flags: int) -> str | None:
    """Return why no block can stand for a buffer with these flags, if none can."""
    if flags in _SERVED_FLAGS:
        return None
    for name in ("USE_HOST_PTR", "ALLOC_HOST_PTR"):
        if flags & getattr(cl.mem_flags, name):
            return name
    return "flags for host access, or a vendor's"


def plain_buffer(
    pools: Pools, context: cl.Context, flags: int, nbytes: int, contents: NDArray[Any] | None = None
) -> cl.Buffer | str:
    """Return a buffer from the context's pool, or the reason to leave it to the driver."""
    if reason := reason_in_flags(flags):
        return reason
    if (pool := pools.pool_for(context)) is None:
        return SEVERAL_DEVICES
    engine, flags, loan = engine_of(pool), flags or _READ_WRITE, None
    if nbytes <= engine.state.cache.largest:
        try:
            loan = engine.lend_plain(nbytes, flags, contents)
        except OutOfMemoryError:  # The driver had no memory for the contents.
            pass
    if loan is None:
        pools.free_idle()
        return SHORTAGE
    buffer = with_flags(lent_buffer(PlainBuffer, loan), flags)
    if engine.traits.limits_constant_blocks:
        block_size: Any = cl.Buffer.get_info(buffer, cl.mem_info.SIZE)
        if nbytes <= engine.device.max_constant_buffer_size < block_size:
            return "its block would be too big for a constant parameter"
    return buffer


def serve_buffers(patches: Patches, pools: Pools) -> None:
    original = cl.Buffer.__init__

    def construct(*args: Any, **kwargs: Any) -> cl.Buffer:
        try:
            request = _request(*args, **kwargs)
        except (TypeError, ValueError, BufferError):  # If it is wrong, pyopencl will say why.
            served: cl.Buffer | str = "properties, or a hostbuf that is not used"
        else:
            served = plain_buffer(pools, *request)
        if not isinstance(served, str):
            return served
        buffer = driver_buffer(*args, **kwargs)
        left_to_driver.add(reason_in_flags(buffer.flags) or served, buffer.size)
        return buffer

    @functools.wraps(original)
    def init(buffer: cl.Buffer, *args: Any, **kwargs: Any) -> None:
        original(buffer, *args, **kwargs)
        left_to_driver.add(reason_in_flags(buffer.flags) or "a subclass of Buffer", buffer.size)

    patches.divert(cl.Buffer, construct)
    patches.replace(cl.Buffer, "__init__", init)


def _request(
    context: Any, flags: Any, size: Any = 0, hostbuf: Any = None, *, properties: Any = None
) -> tuple[cl.Context, int, int, NDArray[np.uint8] | None]:
    """Read the arguments of ``pyopencl.Buffer``. Raise unless they are a plain request."""
    flags, nbytes, contents = index(flags), index(size), None
    if hostbuf is not None:
        is_fortran = isinstance(hostbuf, np.ndarray) and hostbuf.flags.f_contiguous
        contents = np.frombuffer(hostbuf.T if is_fortran else hostbuf, np.uint8, nbytes or -1)
        nbytes = nbytes or len(contents)
    is_plain = nbytes > 0 and not properties and bool(flags & _COPY) == (contents is not None)
    if not (is_plain and isinstance(context, cl.Context)):
        raise ValueError
    return context, flags, nbytes, contents
