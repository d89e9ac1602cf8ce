"""Serves ``pyopencl.Buffer(...)`` from a pool, where the program cannot tell the difference."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..devices.unpooled import driver_buffer
from ..engine import BufferConstructor, Patches, lent_buffer, whole_block
from ..pool import engine_of
from .pools import Pools
from .tally import SEVERAL_DEVICES, SHORTAGE, left_to_driver

_READ_WRITE, _COPY = int(cl.mem_flags.READ_WRITE), int(cl.mem_flags.COPY_HOST_PTR)
_ACCESSES = (0, _READ_WRITE, int(cl.mem_flags.READ_ONLY), int(cl.mem_flags.WRITE_ONLY))
_SERVED_FLAGS = frozenset(access | copy for access in _ACCESSES for copy in (0, _COPY))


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
    if (memory := engine.lend_plain(nbytes, flags, contents)) is None:
        pools.free_idle()
        return SHORTAGE
    if engine.traits.limits_constant_blocks and (
        nbytes <= engine.device.max_constant_buffer_size < whole_block(memory)[0].nbytes
    ):
        return "its block would be too big for a constant parameter"
    return lent_buffer(memory, flags)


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

    patches.replace_function(cl.Buffer.__init__, _init_and_count)
    patches.replace_class(cl.Buffer, BufferConstructor(pools.engines, construct))


def _init_and_count(init: Any, buffer: cl.Buffer, *args: Any, **kwargs: Any) -> None:
    init(buffer, *args, **kwargs)
    if type(buffer) is not cl.Buffer:
        left_to_driver.add(reason_in_flags(buffer.flags) or "a subclass of Buffer", buffer.size)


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
