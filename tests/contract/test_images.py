"""What images and pitched memory add to the contract: formats, shapes and pitches."""

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..support import SOURCE

PROBE = """
constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
kernel void probe(read_only image3d_t image, global float4 *y) {
    y[0] = (float4)(get_image_depth(image), get_image_height(image), get_image_width(image), 0);
    y[1] = read_imagef(image, nearest, (int4)(4, 2, 1, 0));
}
"""


def image_format(order="RGBA", channel_type="FLOAT"):
    return cl.ImageFormat(getattr(cl.channel_order, order), getattr(cl.channel_type, channel_type))


def numbered(shape, dtype):
    return (np.arange(np.prod(shape)) % 127).reshape(shape).astype(dtype)


@pytest.fixture
def pool(pool):
    if not pool.queue.device.image_support:
        pytest.skip("The device has no images.")
    return pool


@pytest.mark.oclgrind
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (2, 3, 5)], ids=str)
@pytest.mark.parametrize(
    ("order", "channel_type", "channels", "dtype"),
    [
        ("R", "FLOAT", (), np.float32),
        ("RGBA", "UNORM_INT8", (4,), np.uint8),
        ("RGBA", "SIGNED_INT16", (4,), np.int16),
        ("RGBA", "HALF_FLOAT", (4,), np.float16),
    ],
)
def test_the_format_gives_the_dtype_and_channels(pool, shape, order, channel_type, channels, dtype):
    image = pool.image(shape, image_format(order, channel_type))
    assert (image.shape, image.format) == (shape, image_format(order, channel_type))
    pixels = numbered(shape + channels, dtype)
    image.write(pixels)
    assert_array_equal(image.read(), pixels, strict=True)


@pytest.mark.oclgrind
def test_shapes_are_in_numpy_order(pool):
    image, pixels = pool.image((2, 3, 5), image_format()), numbered((2, 3, 5, 4), np.float32)
    image.write(pixels)
    y = pool.empty((2, 4), np.float32)
    pool.run(pool.build(PROBE).probe, 1, image, y)
    assert_array_equal(y.read(), [[2, 3, 5, 0], pixels[1, 2, 4]])


def test_a_large_image_is_transferred_whole(pool):
    image, pixels = pool.image((700, 501), image_format()), numbered((700, 501, 4), np.float32)
    image.write(pixels)
    assert_array_equal(image.read(), pixels)


def test_an_image_is_reused_only_for_its_own_shape_and_format(pool):
    for _ in range(2):
        pool.image((4, 16), image_format()).release()
    others = [
        pool.image((16, 4), image_format()),
        pool.image((4, 16), image_format("RGBA", "SIGNED_INT32")),
        pool.empty((4, 16, 4), np.float32),
        pool(1024),
    ]
    assert pool.stats().driver_allocations == 1 + len(others)


@pytest.mark.parametrize("shape", [5, (5,), (0, 5), (-1, 5), (2.0, 5), (2, 3, 5, 4), (1, 1 << 30)])
def test_a_shape_that_no_image_has_is_refused(pool, shape):
    with pytest.raises(clmem.ArgumentError, match="shape"):
        pool.image(shape, image_format())
    assert pool.stats().allocations == 0


def test_an_unsupported_format_is_refused_with_some_that_work(pool):
    # OpenCL allows RGB only with packed channel types.
    with pytest.raises(clmem.ArgumentError, match=r"RGB, FLOAT.* not supported.*RGBA, FLOAT"):
        pool.image((4, 4), image_format("RGB", "FLOAT"))
    with pytest.raises(clmem.ArgumentError, match="not supported"):
        pool.image((4, 4), image_format("RGB", "UNORM_SHORT_565"))
    with pytest.raises(clmem.ArgumentError, match="pyopencl.ImageFormat"):
        pool.image((4, 4), np.float32)
    assert pool.stats().allocations == 0


def test_a_device_without_images_says_so(pool, monkeypatch):
    monkeypatch.setattr(cl.Device, "image_support", False)
    with pytest.raises(clmem.DeviceError, match=r"does not support images.*pitched\(\)"):
        pool.image((4, 4), image_format())


def test_images_and_buffers_do_not_stand_in_for_each_other(pool):
    probe, y = pool.build(PROBE).probe, pool.zeros((2, 4), np.float32)
    flat = pool.image((3, 5), image_format())
    with pytest.raises(clmem.ArgumentError, match=r"pool.image\(\)"):
        pool.run(probe, 1, y, y)
    with pytest.raises(clmem.ArgumentError, match=r"image3d_t.*\(3, 5\)"):
        pool.run(probe, 1, flat, y)
    with pytest.raises(clmem.ArgumentError, match="got Image"):
        pool.run(pool.build(SOURCE).set, 1, flat, 0)
