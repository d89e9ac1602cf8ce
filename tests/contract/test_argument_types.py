"""An argument is recognised by its type, and a number is packed as `struct` packs it."""

import contextlib
import ctypes
import math
import struct
import warnings
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import cltypes

import clmem

from ..launching import VALUES, N, built
from ..table import REAL, intercept

pytestmark = pytest.mark.oclgrind

# What pyopencl's, NumPy's, Python's and clmem's own objects are known by.
NAMES = [
    "queue",
    "base",
    "indices",
    "base_data",
    "data",
    "events",
    "context",
    "int_ptr",
    "svm_ptr",
    "offset",
    "shape",
    "dtype",
    "size",
    "nbytes",
    "flags",
    "obj",
    "release",
    "read",
    "wait",
]
RECORDS = """
typedef struct { int named, other; } pair;
kernel void shift(global pair *y, pair by) { y[get_global_id(0)].other += by.named; }
"""


@pytest.mark.parametrize("name", NAMES)
def test_a_record_array_may_have_a_field_of_any_name(pool, name):
    dtype = np.dtype([(name, "i4"), ("other", "i4")])
    expected, shift = [(1, 2), (3, 4)], built(pool.context, RECORDS).shift
    rows, out = (np.array(values, dtype).view(np.recarray) for values in (expected, [(0, 0)] * 2))
    x = pool.upload(rows)
    assert x.read().tolist() == pool.host.copy(rows).tolist() == expected
    x.fill(rows[1])
    assert x.read(out) is out
    assert out.tolist() == [(3, 4)] * 2
    x.write(rows)
    x.write_async(rows)
    pool.run(shift, 2, x, rows[1])
    x.read_async(out).wait()
    assert out.tolist() == [(1, 5), (3, 7)]
    pool.run(shift, 2, clmem.InOut(out), rows[0])
    assert out.tolist() == [(1, 6), (3, 8)]


@pytest.mark.parametrize("name", ["queue", "base", "indices", "base_data", "events", "int_ptr"])
@pytest.mark.parametrize("kind", ["subclass", "array-like"])
def test_host_data_may_have_an_attribute_of_any_name(pool, name, kind):
    decoy = pool.queue if name == "queue" else pool.host.zeros(N, np.int32)
    if kind == "subclass":
        data = VALUES.view(type("Tagged", (np.ndarray,), {name: decoy}))
    else:
        data = type("Table", (), {name: decoy, "__array__": lambda *_, **__: VALUES})()
    y, z = pool.zeros(N, np.int32), pool.zeros(N, np.int32)
    y.write(data)
    pool.run(built(pool.context).copy, N, clmem.In(data), z)
    for result in (pool.upload(data).read(), y.read(), z.read(), pool.host.copy(data)):
        assert np.array_equal(result, VALUES)


def imitation(original):
    """Return an unrelated object with all the public attributes of `original`."""
    found = {}
    for name in dir(original):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found |= {} if name.startswith("_") else {name: getattr(original, name)}
    return SimpleNamespace(**found)


IMITATIONS = {
    "a pool's queue": lambda pool, x, add: clmem.Pool(imitation(pool.queue)),
    "a buffer's queue": lambda pool, x, add: pool.empty(1, "u1", queue=imitation(pool.queue)),
    "a launch's queue": lambda pool, x, add: pool.run(add, 1, x, 1, queue=imitation(pool.queue)),
    "an added queue": lambda pool, x, add: pool.add_queue(imitation(pool.queue)),
    "event": lambda pool, x, add: x.fill(0, wait_for=[imitation(cl.enqueue_marker(pool.queue))]),
    "kernel": lambda pool, x, add: pool.run(imitation(add), 1, x, 1),
    "buffer": lambda pool, x, add: pool.run(add, 1, imitation(x), 1),
    "lent buffer": lambda pool, x, add: pool.run(add, 1, imitation(pool(4)), 1),
    "array": lambda pool, x, add: pool.run(add, 1, imitation(cla.empty(pool.queue, 1, "i4")), 1),
    "scalar": lambda pool, x, add: pool.run(add, 1, x, imitation(np.int32(1))),
    "source": lambda pool, x, add: x.copy_from(imitation(x)),
    "out": lambda pool, x, add: x.read(imitation(VALUES.copy())),
    "Out": lambda pool, x, add: pool.run(add, 1, clmem.Out(imitation(VALUES.copy())), 1),
    "slice": lambda pool, x, add: x[imitation(slice(1, 2))],
}


@pytest.mark.parametrize("call", IMITATIONS)
def test_the_right_attributes_do_not_make_the_right_type(pool, call):
    x = pool.upload(VALUES)
    with pytest.raises(clmem.ArgumentError):
        IMITATIONS[call](pool, x, built(pool.context).add)
    assert np.array_equal(x.read(), VALUES)


CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"}
CODES |= {"long": "q", "ulong": "Q", "half": "e", "float": "f", "double": "d"}
INTEGERS = [
    sign * 2**power + step
    for power in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 127, 128, 1024)
    for sign in (1, -1)
    for step in (-1, 0, 1)
]
# The ends of each type's range, and the points from which rounding leaves it.
EDGES = [0.0, 0.1, 2.0**-150, 2.0**-149, 2.0**-126, 65504.0, 65520.0, 2.0**24 + 1]
EDGES += [2.0**128 - 2.0**104, 2.0**128 - 2.0**103, 2.0**128, math.inf]
REALS = [math.nan] + [
    sign * near
    for edge in EDGES
    for near in (math.nextafter(edge, 0), edge, math.nextafter(edge, math.inf))
    for sign in (1, -1)
]
NUMBERS = [*INTEGERS, *REALS, *map(np.float64, REALS)]
NUMBERS += [
    kind(number)
    for kind in (np.dtype(code).type for code in "bBhHiIlLqQ")
    for number in INTEGERS
    if np.iinfo(kind).min <= number <= np.iinfo(kind).max
]
NUMBERS += [
    kind(number)
    for kind in (np.float16, np.float32)
    for number in (np.finfo(kind).max, np.finfo(kind).min, np.finfo(kind).tiny, -0.0, np.inf)
]


def packed_by_struct(name, number):
    plain = number.item() if isinstance(number, np.generic) else number
    try:
        return struct.pack("=" + CODES[name], plain)
    except (struct.error, OverflowError):
        return None


@pytest.mark.parametrize("name", CODES)
def test_the_engine_packs_a_number_as_struct_does_or_leaves_it_to_python(pool, name):
    x = pool.empty(1, getattr(cltypes, name))
    for number in NUMBERS:
        is_for_python = name == "half" or (
            isinstance(number, int | np.integer) and not -(2**63) <= int(number) < 2**63
        )
        expected = None if is_for_python else packed_by_struct(name, number)
        assert x._element_bytes(number) == expected, repr(number)


@pytest.mark.parametrize("name", [name for name in CODES if name != "half"])
def test_a_kernel_gets_the_bytes_that_struct_gives_or_the_number_is_refused(make_pool, name):
    pool, given = make_pool(check=False), []
    if name == "double" and not pool.queue.device.double_fp_config:
        pytest.skip("The device has no double.")
    source = f"kernel void put(global {name} *y, {name} a) {{ *y = a; }}"
    put, y = pool.build(source).put, pool.empty(1, getattr(cltypes, name))

    def note(kernel, index, size, value):
        given.append(ctypes.string_at(value, size))
        return REAL["clSetKernelArg"](kernel, index, size, value)

    with intercept(clSetKernelArg=note):
        for number in NUMBERS:
            if (expected := packed_by_struct(name, number)) is None:
                with pytest.raises(clmem.ArgumentError, match="argument 2 'a'"):
                    pool.run(put, 1, y, number)
            else:
                pool.run(put, 1, y, number)
                assert given[-1] == expected, repr(number)
    assert y.read().tobytes() == given[-1]
