"""Pooled OpenCL images."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from ..devices.refusals import translating
from ..engine import Engine, ImageType
from ..errors import ArgumentError, DeviceError
from ..layout import Shape, integers
from .handle import DeviceMemory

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


class Image(DeviceMemory):
    """A 2-D or 3-D image. Its host arrays have a last axis of channels, if there are several."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width) or (depth, height, width), in pixels."""
        return self._image_type.shape

    @property
    def format(self) -> cl.ImageFormat:
        return self._image_type.format

    def _empty_like(self) -> Image:
        return self.pool.image(self.shape, self.format, queue=self.queue)


class ImageMaker:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By dimensions: the usable formats, each with its number and its count of channels.
        self._formats: dict[int, dict[cl.ImageFormat, tuple[int, int]]] = {}

    def allocate(
        self, shape: Shape, format: cl.ImageFormat, queue: cl.CommandQueue | None
    ) -> Image:
        engine = self._engine
        engine.state.require_open()
        with translating():
            extents, largest = _checked_shape(engine.device, shape)
            number, channels = self._checked_format(len(extents), format)
        # One number for each format and shape, and never 0.
        kind = number
        for extent, most in zip(extents, largest, strict=True):
            kind = kind * (most + 1) + extent
        image = ImageType(2 * kind + len(extents) % 2, format, extents)
        host_shape = extents + ((channels,) if channels > 1 else ())
        dtype = _DTYPES[format.channel_data_type]
        return engine.allocate(Image, host_shape, dtype, queue, image=image)

    def _checked_format(self, dimensions: int, format: Any) -> tuple[int, int]:
        if not isinstance(format, cl.ImageFormat):
            raise ArgumentError(
                f"image(): format must be a pyopencl.ImageFormat, not {type(format).__name__}. For "
                "example, cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)."
            )
        if dimensions not in self._formats:
            kind = cl.mem_object_type.IMAGE2D if dimensions == 2 else cl.mem_object_type.IMAGE3D
            context, flags = self._engine.context, cl.mem_flags.READ_WRITE
            self._formats[dimensions] = {
                other: (number, channels)
                for number, other in enumerate(cl.get_supported_image_formats(context, flags, kind))
                if (channels := _channels(other))
            }
        usable = self._formats[dimensions]
        if format not in usable:
            alike = [each for each in usable if each.channel_data_type == format.channel_data_type]
            raise ArgumentError(
                f"image(): {format!r} is not supported by clmem for {dimensions}-D images on "
                f"{self._engine.state.device_name}. "
                f"These are: {', '.join(map(repr, alike or usable))}."
            )
        return usable[format]


def _checked_shape(device: cl.Device, shape: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shape, and the largest that the device takes with as many dimensions."""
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
    return extents, largest


def _channels(format: cl.ImageFormat) -> int:
    """Return the channels of a format whose pixels NumPy can hold one channel at a time, or 0."""
    if format.channel_data_type not in _DTYPES:
        return 0
    try:
        return int(format.channel_count)
    except cl.Error:
        return 0
