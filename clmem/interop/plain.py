"""Serves ``pyopencl.Buffer(...)`` from a pool, where the program cannot tell the difference."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..devices.unpooled import driver_buffer
from ..engine import BufferConstructor, is_forked, lent_buffer
from ..errors import RegionError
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

    # The engine sets this.
    _lent_flags: int

    @property
    def flags(self) -> int:  # type: ignore[override]
        return self._lent_flags

    def get_info(self, param: Any, /) -> object:
        return self._lent_flags if param == cl.mem_info.FLAGS else super().get_info(param)

    def release(self) -> None:
        """A second call raises, as pyopencl's does."""
        loan = self.__dict__.pop("_loan", None)
        if not is_forked():
            cl.Buffer.release(self)
        del loan

    def get_sub_region(self, origin: int, size: int, flags: int = 0) -> cl.Buffer:
        own, asked = self._lent_flags & _ACCESS, flags & _ACCESS
        if asked and own not in (0, _READ_WRITE, asked):
            raise RegionError("A sub-region cannot have an access flag that its buffer lacks.")
        inherited = self._lent_flags & ~_ACCESS if asked else self._lent_flags
        return self._sub_region(origin, size, flags, flags | inherited)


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
    engine = engine_of(pool)
    if not flags or (flags == _COPY and engine.traits.reports_default_access):
        flags |= _READ_WRITE
    if (loan := engine.lend_plain(nbytes, flags, contents)) is None:
        pools.free_idle()
        return SHORTAGE
    buffer = lent_buffer(PlainBuffer, loan, flags)
    if engine.traits.limits_constant_blocks:
        block_size: Any = cl.Buffer.get_info(buffer, cl.mem_info.SIZE)
        if nbytes <= engine.device.max_constant_buffer_size < block_size:
            return "its block would be too big for a constant parameter"
    return buffer


def serve_buffers(patches: Patches, pools: Pools) -> None:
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

    def count(buffer: cl.Buffer) -> None:
        left_to_driver.add(reason_in_flags(buffer.flags) or "a subclass of Buffer", buffer.size)

    patches.observe(cl.Buffer, count)
    patches.divert(cl.Buffer, BufferConstructor(PlainBuffer, pools.engines, construct))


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
