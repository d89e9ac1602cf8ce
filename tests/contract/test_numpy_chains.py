"""Random chains of views, copies, assignments and launches give what they give in NumPy."""

import math
import random

import numpy as np
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import clmem

from ..launching import built
from ..model import EFFORT, quick_collections
from ..support import KiB, traffic

# It takes any dtype, works on bytes, and leaves every third one alone.
SOURCE = """
kernel void blend(global const void *x, global void *y, int nbytes) {
    for (int i = 0; i < nbytes; i++)
        if (i % 3) ((global uchar *) y)[i] += ((global const uchar *) x)[i] + i;
}
"""
DTYPES = [np.uint8, np.int16, np.int32, np.uint64]
SHAPES = [(), (96,), (12, 16), (6, 8, 4), (3, 4, 5, 4), (2, 3, 3, 2, 4), (4, 0, 2), (8, 64)]


class Chain:
    """Pairs of a buffer and an array, to which the same is done."""

    def __init__(self, pool, other_pool, queues, seed):
        self.pool, self.other_pool, self.queues = pool, other_pool, queues
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pairs = []
        self.upload()

    def queue(self):
        return self.random.choice(self.queues)

    def values(self, shape, dtype):
        return self.numbers.integers(100, size=shape).astype(dtype)

    def pick(self):
        return self.random.choice(self.pairs[-3:] if self.random.random() < 0.5 else self.pairs)

    def add(self, buffer, array):
        assert (buffer.shape, buffer.dtype, buffer.ndim) == (array.shape, array.dtype, array.ndim)
        self.pairs.append((buffer, array))

    def index(self, shape):
        items = []
        for extent in shape:
            ends = sorted(self.random.randint(0, extent) for _ in range(2))
            choices = [slice(None), slice(1, None), slice(None, -1), slice(*ends)]
            choices += [slice(None, None, self.random.choice([-1, 2, -3])), slice(*ends[::-1], -1)]
            items.append(
                self.random.choice([*choices, ends[0] % extent, -1] if extent else choices)
            )
        first, last = sorted(self.random.randint(0, len(shape)) for _ in range(2))
        return (*items[:first], ..., *items[last:]) if self.random.random() < 0.3 else (*items, ...)

    def box(self, extents, shape):
        starts = [self.random.randint(0, b - a) for a, b in zip(extents, shape, strict=True)]
        return (*(slice(at, at + extent) for at, extent in zip(starts, extents, strict=True)), ...)

    def two_alike(self):
        """Return two pairs of one shape and dtype. They may be parts of the same buffer."""
        first, a = self.pick()
        second, b = self.random.choice(
            [pair for pair in self.pairs if (pair[1].ndim, pair[1].dtype) == (a.ndim, a.dtype)]
        )
        extents = [
            max(0, min(both) - self.random.randrange(2))
            for both in zip(a.shape, b.shape, strict=True)
        ]
        here, there = self.box(extents, a.shape), self.box(extents, b.shape)
        return first[here], a[here], second[there], b[there]

    # The steps.

    def upload(self):
        array = np.array(self.values(self.random.choice(SHAPES), self.random.choice(DTYPES)))
        self.add(self.pool.upload(array, queue=self.queue()), array)

    def upload_to_the_last_byte(self):
        """Take a view that starts anywhere in a full block, and ends with it."""
        shape, dtype = self.random.choice(SHAPES[1:6]), self.random.choice(DTYPES)
        array = self.values(1 << math.prod(shape).bit_length(), dtype)
        tail = slice(-math.prod(shape), None)
        buffer = self.pool.upload(array, queue=self.queue())
        self.add(buffer[tail].reshape(shape), array[tail].reshape(shape))

    def slice(self):
        buffer, array = self.pick()
        index = self.index(array.shape)
        self.add(buffer[index], array[index])

    def reshape(self):
        (buffer, array), shape = self.pick(), []
        for factor in self.random.choices([1, 2, 2, 3, 4, 5], k=self.random.randrange(5)):
            if array.size % math.prod([*shape, factor]) == 0:
                shape.append(factor)
        shape.insert(self.random.randint(0, len(shape)), -1)
        if array.size and not np.shares_memory(array, array.reshape(shape)):
            with pytest.raises(clmem.ArgumentError, match="copy"):
                buffer.reshape(shape)
        else:
            self.add(buffer.reshape(shape), array.reshape(shape))

    def view(self):
        (buffer, array), dtype = self.pick(), self.random.choice(DTYPES)
        try:
            expected = array.view(dtype)
        except ValueError:
            with pytest.raises(clmem.ArgumentError, match="view"):
                buffer.view(dtype)
        else:
            self.add(buffer.view(dtype), expected)

    def copy(self):
        buffer, array = self.pick()
        self.add(buffer.copy(queue=self.queue()), array.copy())

    def read(self):
        buffer, array = self.pick()
        assert_array_equal(buffer.read(queue=self.queue()), array, strict=True)

    def write(self):
        buffer, array = self.pick()
        array[...] = values = np.array(self.values(array.shape, array.dtype))
        self.random.choice([buffer.write, buffer.write_async])(values, queue=self.queue())

    def fill(self):
        (buffer, array), value = self.pick(), self.random.randrange(256)
        buffer.fill(value, queue=self.queue())
        array[...] = value

    def assign(self):
        buffer, array = self.pick()
        index = self.index(array.shape)
        shape = array[index].shape
        buffer[index] = array[index] = self.values(shape[self.random.randint(0, len(shape)) :], int)

    def copy_from(self):
        target, a, source, b = self.two_alike()
        target.copy_from(source, queue=self.queue())
        a[...] = b.copy()

    def copy_through_another_pool(self):
        target, a, source, b = self.two_alike()
        between = self.other_pool.empty([extent + 1 for extent in b.shape], b.dtype)
        between = between[self.box(b.shape, between.shape)]
        between.copy_from(source)
        target.copy_from(between, queue=self.queue())
        between.fill(255)
        a[...] = b.copy()

    def copy_from_pyopencl(self):
        buffer, array = self.pick()
        if array.ndim and array.size:
            values = self.values([extent + 1 for extent in array.shape], array.dtype)
            box = self.box(array.shape, values.shape)[:-1]
            buffer.copy_from(cla.to_device(self.queue(), values)[box], queue=self.queue())
            array[...] = values[box]

    def launch(self):
        y, a, x, b = self.two_alike()
        arguments = (built(self.pool.context, SOURCE).blend, 1, x, y, a.nbytes)
        addresses = [each.ctypes.data for each in (a, b)]
        steps = [
            [s for s, n in zip(each.strides, a.shape, strict=True) if n > 1] for each in (a, b)
        ]
        if np.shares_memory(a, b) and (len(set(addresses)), steps[0]) != (1, steps[1]):
            with pytest.raises(clmem.ArgumentError, match="overlap"):
                self.pool.run(*arguments, queue=self.queue())
            return
        self.pool.run(*arguments, queue=self.queue())
        result, added = (np.frombuffer(each.tobytes(), np.uint8) for each in (a, b))
        at = np.arange(a.nbytes)
        result = np.where(at % 3, result + added + at, result).astype(np.uint8)
        a[...] = np.frombuffer(result, a.dtype).reshape(a.shape)


STEPS = """upload slice slice slice reshape reshape view copy read write fill assign copy_from
    copy_from copy_through_another_pool copy_from_pyopencl launch launch launch
    upload_to_the_last_byte"""


@pytest.mark.parametrize("check", [False, True], ids=["unchecked", "checked"])
@pytest.mark.parametrize("spill", [False, True], ids=["roomy", "spilling"])
@pytest.mark.parametrize("out_of_order", [False, True], ids=["in-order", "out-of-order"])
def test_random_chains_agree_with_numpy(make_pool, make_queue, out_of_order, spill, check):
    queues = [make_queue(), make_queue(out_of_order)]
    # The largest launch has two parents and two temporaries of 4 KiB.
    pool = make_pool(queues[0], limit=16 * KiB if spill else None, spill=spill, check=check)
    other_pool = make_pool(check=check)
    first = 1000 * (4 * out_of_order + 2 * spill + check)
    with quick_collections():
        for seed in range(first, first + 5 * EFFORT):
            chain = Chain(pool, other_pool, queues, seed)
            for step in chain.random.choices(STEPS.split(), k=250):
                getattr(chain, step)()
            for buffer, array in chain.pairs:
                assert_array_equal(buffer.read(), array, f"The seed is {seed}.", strict=True)
    assert (traffic(pool)[1] > 0) == spill
