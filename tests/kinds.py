"""Each kind of pooled memory behind one interface, for the tests that they must all pass."""

import math

import numpy as np
import pyopencl as cl
import pytest

# Of the host arrays. To an image, the last axis is the channels.
SHAPE = (6, 10, 4)
DATA = np.arange(math.prod(SHAPE), dtype=np.int32).reshape(SHAPE)

_LINEAR = """
#define ROW get_global_id(0)
kernel void store(global const int4 *source, global int4 *memory, int pitch) {
    memory[ROW * pitch / 16] = source[ROW];
}
kernel void load(global const int4 *memory, global int4 *target, int pitch) {
    target[ROW] = memory[ROW * pitch / 16];
}
"""
_IMAGE = """
#define PIXEL (int2)(get_global_id(0) % width, get_global_id(0) / width)
kernel void store(global const int4 *source, write_only image2d_t memory, int width) {
    write_imagei(memory, PIXEL, source[get_global_id(0)]);
}
kernel void load(read_only image2d_t memory, global int4 *target, int width) {
    const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    target[get_global_id(0)] = read_imagei(memory, nearest, PIXEL);
}
"""


class Buffers:
    """`store` and `load` copy between this kind and a plain buffer, with a kernel."""

    source = _LINEAR

    def make(self, allocator, **options):
        return allocator.empty(SHAPE, np.int32, **options)

    def filled(self, pool, **options):
        handle = self.make(pool, **options)
        handle.write(DATA)
        return handle

    def store(self, pool, source, handle, **options):
        return self._run(pool, "store", source, handle, self._stride(handle), **options)

    def load(self, pool, handle, target, **options):
        return self._run(pool, "load", handle, target, self._stride(handle), **options)

    def _run(self, pool, name, *arguments, **options):
        return pool.run(pool.build(self.source)[name], DATA.size // 4, *arguments, **options)

    def _stride(self, handle):
        return 16


class Views(Buffers):
    def __init__(self, alignment):
        self._start = alignment // math.gcd(alignment, DATA[0].nbytes)

    def make(self, allocator, **options):
        parent = allocator.empty((self._start + SHAPE[0] + 1, *SHAPE[1:]), np.int32, **options)
        return parent[self._start : -1]


class Tiles(Buffers):
    def make(self, allocator, **options):
        parent = allocator.empty([extent + 2 for extent in SHAPE], np.int32, **options)
        return parent[1:-1, 1:-1, 2:]


class PitchedMemory(Buffers):
    def make(self, allocator, **options):
        return allocator.pitched(SHAPE, np.int32, **options)

    def _stride(self, handle):
        return handle.pitch


class Images(Buffers):
    source = _IMAGE

    def make(self, allocator, **options):
        rgba = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.SIGNED_INT32)
        return allocator.image(SHAPE[:2], rgba, **options)

    def _stride(self, handle):
        return SHAPE[1]


def kind_named(name, device):
    if name == "view":
        return Views(device.mem_base_addr_align // 8)
    if name == "image" and not device.image_support:
        pytest.skip("The device has no images.")
    return {"buffer": Buffers, "tile": Tiles, "pitched": PitchedMemory, "image": Images}[name]()
