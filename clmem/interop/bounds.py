"""Refuses a command that passes the end of a lent buffer. The driver knows only the block's end.

Each command has a function with the parameters of pyopencl's, which says how far it reaches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from ..memory.lending import LentBuffer
from ..private import invalid_value

# Each buffer, and the offset past the last byte that the command uses of it.
_Ends = list[tuple[Any, int]]


def host_bytes(host: Any) -> int:
    return host.nbytes if isinstance(host, np.ndarray) else memoryview(host).nbytes


def _padded(values: Sequence[int], length: int, filler: int) -> list[int]:
    return [*map(index, values), *[filler] * (length - len(values))]


def _rectangle_end(origin: Any, region: Any, pitches: Any) -> int:
    (x, y, z), (width, height, depth) = _padded(origin, 3, 0), _padded(region, 3, 1)
    row, plane = _padded(() if pitches is None else pitches, 2, 0)
    row = row or width
    return x + width + (y + height - 1) * row + (z + depth - 1) * (plane or height * row)


def _pixels_end(image: Any, region: Any, offset: int) -> int:
    return index(offset) + math.prod(map(index, region)) * index(image.element_size)


def _read(queue: Any, mem: Any, hostbuf: Any, src_offset: int = 0, *_: Any, **__: Any) -> _Ends:
    return [(mem, index(src_offset) + host_bytes(hostbuf))]


def _write(queue: Any, mem: Any, hostbuf: Any, dst_offset: int = 0, *_: Any, **__: Any) -> _Ends:
    return [(mem, index(dst_offset) + host_bytes(hostbuf))]


def _copy(
    queue: Any,
    src: Any,
    dst: Any,
    byte_count: int,
    src_offset: int = 0,
    dst_offset: int = 0,
    wait_for: Any = None,
) -> _Ends:
    count = index(byte_count)
    return [(src, index(src_offset) + count), (dst, index(dst_offset) + count)]


def _fill(queue: Any, mem: Any, pattern: Any, offset: int, size: int, *_: Any, **__: Any) -> _Ends:
    return [(mem, index(offset) + index(size))]


def _map(
    queue: Any, buf: Any, flags: int, offset: int, shape: Any, dtype: Any, *_: Any, **__: Any
) -> _Ends:
    count = math.prod(map(index, np.atleast_1d(shape)))
    return [(buf, index(offset) + count * np.dtype(dtype).itemsize)]


def _transfer_rectangle(
    queue: Any,
    mem: Any,
    hostbuf: Any,
    buffer_origin: Any,
    host_origin: Any,
    region: Any,
    buffer_pitches: Any = None,
    *_: Any,
    **__: Any,
) -> _Ends:
    return [(mem, _rectangle_end(buffer_origin, region, buffer_pitches))]


def _copy_rectangle(
    queue: Any,
    src: Any,
    dst: Any,
    src_origin: Any,
    dst_origin: Any,
    region: Any,
    src_pitches: Any = None,
    dst_pitches: Any = None,
    wait_for: Any = None,
) -> _Ends:
    return [
        (src, _rectangle_end(src_origin, region, src_pitches)),
        (dst, _rectangle_end(dst_origin, region, dst_pitches)),
    ]


def _from_image(
    queue: Any, src: Any, dest: Any, origin: Any, region: Any, offset: int, wait_for: Any = None
) -> _Ends:
    return [(dest, _pixels_end(src, region, offset))]


def _to_image(
    queue: Any, src: Any, dest: Any, offset: int, origin: Any, region: Any, wait_for: Any = None
) -> _Ends:
    return [(src, _pixels_end(dest, region, offset))]


_ENDS: dict[str, Callable[..., _Ends]] = {
    "read_buffer": _read,
    "write_buffer": _write,
    "copy_buffer": _copy,
    "fill_buffer": _fill,
    "map_buffer": _map,
    "read_buffer_rect": _transfer_rectangle,
    "write_buffer_rect": _transfer_rectangle,
    "copy_buffer_rect": _copy_rectangle,
    "copy_image_to_buffer": _from_image,
    "copy_buffer_to_image": _to_image,
}


def bounded(command: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Return pyopencl's enqueue function for `command`, with the check that it needs, if any."""
    ends_of = _ENDS.get(command)
    if ends_of is None:
        return original
    routine = "clEnqueue" + command.title().replace("_", "")

    def enqueue(*args: Any, **kwargs: Any) -> Any:
        try:
            ends = ends_of(*args, **kwargs)
        except (AttributeError, TypeError, ValueError):  # pyopencl will say what is wrong.
            ends = []
        for buffer, end in ends:
            if isinstance(buffer, LentBuffer) and end > buffer.size:
                raise invalid_value(routine, f"it needs {end} bytes of a buffer of {buffer.size}")
        return original(*args, **kwargs)

    def copy(
        queue: Any, src: Any, dst: Any, byte_count: int = -1, *args: Any, **kwargs: Any
    ) -> Any:
        # By default pyopencl copies all of the smaller driver buffer, spare capacity included.
        if byte_count == -1:
            byte_count = min(src.size, dst.size)
        return enqueue(queue, src, dst, byte_count, *args, **kwargs)

    return copy if ends_of is _copy else enqueue
