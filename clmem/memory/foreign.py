"""Reads pyopencl arrays of another context."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ..devices import traits
from ..engine import read_buffer, wait_for_foreign


def span(array: Array) -> tuple[int, int]:
    """Return the first byte of its buffer that an array uses, and the one past its last."""
    steps = [
        (extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)
    ]
    first = array.offset + sum(step for step in steps if step < 0)
    return first, first + sum(map(abs, steps)) + array.dtype.itemsize


def read(array: Array, memory: cl.Buffer, out: NDArray[Any]) -> None:
    """Read an array with any strides, which its own ``get`` does not, from its buffer."""
    first, end = span(array)
    is_direct = array.flags.c_contiguous
    spanned = out if is_direct else np.empty(end - first, np.uint8)
    queue = array.queue or cl.CommandQueue(memory.context)
    # Not every command on an array is among its events. And the driver's wait would ignore Ctrl-C.
    wait_for_foreign(queue, list(array.events), traits.traits_of(queue.device))
    read_buffer(queue, memory, first, spanned)
    if not is_direct:
        out[...] = np.ndarray(out.shape, out.dtype, spanned, array.offset - first, array.strides)
