"""Pooled OpenCL images."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from . import driver
from .allocator import Request
from .blocks import Block
from .errors import ArgumentError, DeviceError
from .handle import Handle, Waits
from .layout import Layout, Shape, integers

if TYPE_CHECKING:
    from .core import Core
    from .pool import Pool

_DTYPES = {
    getattr(cl.channel_type, name): np.dtype(code)
    for code, names in {
        "i1": "SNORM_INT8 SIGNED_INT8",
        "i2": "SNORM_INT16 SIGNED_INT16",
        "i4": "SIGNED_INT32",
        "u1": "UNORM_INT8 UNSIGNED_INT8",
        "u2": "UNORM_INT16 UNSIGNED_INT16",
        "u4": "UNSIGNED_INT32",
        "f2": "HALF_FLOAT",
        "f4": "FLOAT",
    }.items()
    for name in names.split()
}


class Image(Handle):
    """A 2-D or 3-D image. Its host arrays have a last axis of channels, if there are several."""

    __slots__ = ("_format", "_shape")
    _format: cl.ImageFormat
    _shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width) or (depth, height, width), in pixels."""
        return self._shape

    @property
    def format(self) -> cl.ImageFormat:
        return self._format

    def _whole(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the origin and the region."""
        return (0,) * len(self._shape), self._shape[::-1]

    def _copy_in(
        self, queue: cl.CommandQueue, waits: Waits, block: Block, source: Any, at: int
    ) -> Any:
        return driver.write_image(queue, block.memory, *self._whole(), source, 0, 0, waits, False)

    def _copy_out(self, queue: cl.CommandQueue, waits: Waits, block: Block, target: Any) -> Any:
        return driver.read_image(queue, block.memory, *self._whole(), target, 0, 0, waits, False)


def allocate(
    pool: Pool, shape: Shape, format: cl.ImageFormat, queue: cl.CommandQueue | None
) -> Image:
    core = pool._core
    core.check_open()
    try:
        extents = _checked_shape(core.device, shape)
        dtype, channels = _checked_format(core, len(extents), format)
    except cl.Error as error:
        raise driver.translate(error) from error
    layout = Layout(extents + ((channels,) if channels > 1 else ()), dtype)
    image = Image._blank(pool, layout, queue)
    image._shape, image._format = extents, format
    request = Request(image, layout.nbytes, image._timeline)
    request.kind = (extents, format.channel_order, format.channel_data_type)
    request.create = functools.partial(
        cl.create_image, core.context, cl.mem_flags.READ_WRITE, format, extents[::-1]
    )
    image._lease = core.allocator.serve(request)
    return image


def _checked_shape(device: cl.Device, shape: Shape) -> tuple[int, ...]:
    if not device.image_support:
        raise DeviceError(
            f"{device.name.strip()} does not support images. Use pitched() or empty() instead."
        )
    extents = integers(shape)
    if extents is None or len(extents) not in (2, 3) or min(extents) < 1:
        raise ArgumentError(
            "image() needs a shape of (height, width) or (depth, height, width), all positive "
            f"and without the channels, not {shape!r}."
        )
    largest: tuple[int, ...] = (device.image2d_max_height, device.image2d_max_width)
    if len(extents) == 3:
        largest = (device.image3d_max_depth, device.image3d_max_height, device.image3d_max_width)
    if any(extent > most for extent, most in zip(extents, largest, strict=True)):
        raise ArgumentError(f"image(): the shape {extents} exceeds the device's {largest}.")
    return extents


def _checked_format(core: Core, dimensions: int, format: Any) -> tuple[np.dtype[Any], int]:
    if not isinstance(format, cl.ImageFormat):
        raise ArgumentError(
            f"image(): format must be a pyopencl.ImageFormat, not {type(format).__name__}. For "
            "example, cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)."
        )
    if dimensions not in core.image_formats:
        kind = cl.mem_object_type.IMAGE2D if dimensions == 2 else cl.mem_object_type.IMAGE3D
        offered = cl.get_supported_image_formats(core.context, cl.mem_flags.READ_WRITE, kind)
        core.image_formats[dimensions] = {
            other: channels for other in offered if (channels := _channels(other))
        }
    usable = core.image_formats[dimensions]
    if format not in usable:
        alike = [other for other in usable if other.channel_data_type == format.channel_data_type]
        raise ArgumentError(
            f"image(): {format!r} is not supported by clmem for {dimensions}-D images on "
            f"{core.device_name}. These are: {', '.join(map(repr, alike or usable))}."
        )
    return _DTYPES[format.channel_data_type], usable[format]


def _channels(format: cl.ImageFormat) -> int:
    """Return the channels of a format whose pixels NumPy can hold one channel at a time, or 0."""
    if format.channel_data_type not in _DTYPES:
        return 0
    try:
        return int(format.channel_count)
    except cl.Error:
        return 0
