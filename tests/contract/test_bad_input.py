"""Bad input gets an error that names the kernel, the argument and the fix, and changes nothing."""

import pickle
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clmem
from clmem import In, InOut, Out

from ..launching import VALUES, N, built

pytestmark = pytest.mark.oclgrind

SPECIAL = """
typedef struct { int count; } item;
kernel void special(global int *y, float2 pair, item thing, local int *spare) { *y = -1; }
kernel void two_locals(global int *y, local int *a, local int *b) { *y = -1; }
kernel void two_outputs(global int *y, global int *z) { *y = 1; *z = 2; }
kernel void idle(global int *y) {}
"""
FLOATS = VALUES.astype(np.float32)
READ_ONLY = np.frombuffer(VALUES.tobytes(), np.int32)
GOOD = {"pair": (1, 2), "thing": np.int32(1), "spare": cl.LocalMemory(4)}


def special(s, **changes):
    s.run(built(s.pool.context, SPECIAL).special, 1, s.y, *{**GOOD, **changes}.values())


def special_kernel(s, name):
    return built(s.pool.context, SPECIAL)[name]


def too_much_local_memory(s):
    most = cl.LocalMemory(s.pool.queue.device.local_mem_size * 3 // 4)
    s.run(special_kernel(s, "two_locals"), 1, s.y, most, most)


def overlapping_outputs(s, first, second):
    array = VALUES.copy()
    s.run(special_kernel(s, "two_outputs"), 1, first(array[:10]), second(array[9:]))


# The call, given the fixture `s`, and what its message must say.
LAUNCHES = {
    "too few": (lambda s: s.run(s.add, N, s.y), r"add\(\) takes 2 arguments \(y, amount\).* 1\."),
    "too many": (lambda s: s.run(s.add, N, s.y, 1, 2), r"add\(\) takes 2 .* got 3. Call run"),
    "dtype": (
        lambda s: s.run(s.copy, N, s.floats, s.y),
        r"copy\(\): argument 1 'x' is 'global const int\*'.* float32.\sAllocate .*=np.int32",
    ),
    "byte order": (
        lambda s: s.run(s.add, N, s.swapped, 1),
        "add.*'y'.*>i4.*byte order.*\n.*np.int32",
    ),
    "dtype of In": (lambda s: s.run(s.copy, N, In(FLOATS), s.y), "copy.*'x'.*\n.*astype"),
    "dtype after In": (lambda s: s.run(s.copy, N, In(VALUES), s.floats), "copy.*2 'y'"),
    "bare array": (lambda s: s.run(s.copy, N, VALUES, s.y), "copy.*'x'.*ndarray.*clmem.In"),
    "number for pointer": (lambda s: s.run(s.copy, N, 0, s.y), "copy.*'x'.*int. Pass a buffer"),
    "buffer for number": (lambda s: s.run(s.add, N, s.y, s.y), "add.*'amount'.*Pass an integer"),
    "fraction": (lambda s: s.run(s.add, N, s.y, 1.5), "add.*'amount'.*1.5. Pass an integer"),
    "text": (lambda s: s.run(s.add, N, s.y, "1"), "add.*'amount'.*str. Pass an integer"),
    "None for number": (lambda s: s.run(s.add, N, s.y, None), "add.*'amount'.*Pass an integer"),
    "complex": (lambda s: s.run(s.scale, N, s.floats, s.floats, 1j), "scale.*'factor'.*real"),
    "range": (lambda s: s.run(s.add, N, s.y, 2**31), "add.*'amount'.*-2147483648 to 2147483647"),
    "NumPy range": (lambda s: s.run(s.add, N, s.y, np.uint32(2**31)), "add.*'amount'.*range"),
    "read-only Out": (lambda s: s.run(s.add, N, Out(READ_ONLY), 1), "add.*'y'.*writable"),
    "list InOut": (lambda s: s.run(s.add, 1, InOut([1]), 1), "add.*'y'.*writable NumPy array"),
    "const Out": (lambda s: s.run(s.copy, N, Out(VALUES.copy()), s.y), "copy.*'x'.*clmem.In"),
    "other pool": (lambda s: s.run(s.copy, N, s.foreign, s.y), "copy.*'x'.*another pool. Alloc"),
    "other pool, second": (
        lambda s: s.run(s.copy, N, s.y, s.foreign, queue=s.pool.queue),
        "copy.*'y'.*another pool",
    ),
    "two queues": (
        lambda s: s.run(s.copy, N, s.elsewhere, s.y),
        "copy.*'x' and .*'y'.*Pass queue=",
    ),
    "overlap": (lambda s: s.run(s.copy, 1, s.y[1:], s.y[2:]), "copy.*'x'.*'y'.*overlap.*copy"),
    "strided array": (
        lambda s: s.run(s.add, 1, cla.empty(s.pool.queue, N, np.int32)[::2], 1),
        "add.*'y'.*not contiguous.*copy_from",
    ),
    "short vector": (lambda s: special(s, pair=(1,)), "special.*'pair'.*tuple of 2"),
    "number for struct": (lambda s: special(s, thing=1), "special.*'thing'.*NumPy scalar"),
    "number for local": (lambda s: special(s, spare=4), "special.*'spare'.*LocalMemory"),
    "no local": (lambda s: special(s, spare=cl.LocalMemory(0)), "special.*'spare'.*Ask for 1 "),
    "huge local": (lambda s: special(s, spare=cl.LocalMemory(2**40)), "special.*'spare'.*Ask for"),
    "local in all": (too_much_local_memory, "two_locals.*local memory in all.*Ask for less"),
    "Out on Out": (lambda s: overlapping_outputs(s, Out, Out), "'z' and argument 1 .*overlap"),
    "Out on InOut": (lambda s: overlapping_outputs(s, InOut, Out), "'z' and argument 1 .*overlap"),
    "too many items": (lambda s: s.run(special_kernel(s, "idle"), 2**44, s.y), r"below 2\*\*44"),
    "too many in all": (
        lambda s: s.run(special_kernel(s, "idle"), (2**22, 2**22), s.y),
        "idle.*too many items",
    ),
    "local remainder, InOut": (
        lambda s: s.run(s.add, 10, InOut(VALUES.copy()), 1, local_size=4),
        "add.*must divide",
    ),
    "local huge, InOut": (
        lambda s: s.run(s.add, 2**20, InOut(VALUES.copy()), 1, local_size=2**20),
        "add.*at most",
    ),
    "kernel called": (lambda s: s.add(s.pool.queue, (N,), None, s.y, 1), r"pool.run\(add, "),
    "negative size": (lambda s: s.run(s.add, -1, s.y, 1), "add.*global_size.*non-negative"),
    "fractional size": (lambda s: s.run(s.add, N / 2, s.y, 1), "add.*global_size.*integers"),
    "impossible size": (lambda s: s.run(s.add, 2**64, s.y, 1), "add.*global_size"),
    "four dimensions": (lambda s: s.run(s.add, (1, 1, 1, 1), s.y, 1), "add.*one to three"),
    "no size": (lambda s: s.run(s.add, s.y, 1), "add.*global_size"),
    "local zero": (lambda s: s.run(s.add, N, s.y, 1, local_size=0), "add.*local_size.*positive"),
    "local rank": (lambda s: s.run(s.add, N, s.y, 1, local_size=(1, 1)), "add.*dimensions"),
    "local huge": (lambda s: s.run(s.add, 2**20, s.y, 1, local_size=2**20), "add.*at most"),
    "local remainder": (lambda s: s.run(s.add, 10, s.y, 1, local_size=4), "add.*must divide"),
    "offset": (lambda s: s.run(s.add, N, s.y, 1, global_offset=-1), "add.*global_offset"),
    "queue": (lambda s: s.run(s.add, N, s.y, 1, queue=s.pool), "pyopencl.CommandQueue, not Pool"),
    "wait_for": (lambda s: s.run(s.add, N, s.y, 1, wait_for=[1]), "add.*list of pyopencl events"),
    "name for kernel": (lambda s: s.run("add", N, s.y, 1), r"needs a kernel.*build\(source\)"),
    "unknown kernel": (lambda s: built(s.pool.context).ad, "no kernel 'ad'. It has: .*add"),
}
OTHERS = {
    "negative shape": (lambda s: s.pool.empty(-1, "i4"), "non-negative"),
    "two negatives": (lambda s: s.pool.zeros((-2, -2), "i4"), "non-negative"),
    "float shape": (lambda s: s.pool.empty(float(N), np.int32), "integer"),
    "bool in shape": (lambda s: [s.pool.host.empty((n, 0), "i4") for n in (1, True)], "integer"),
    "empty but too long": (lambda s: s.pool.empty((0, 2**70), "i4"), "longer ones"),
    "too many axes": (lambda s: s.pool.empty((1,) * 70, "i4"), "more axes"),
    "host, too long": (lambda s: s.pool.host.empty((0, 2**70), "i4"), "longer ones"),
    "host, too many axes": (lambda s: s.pool.host.empty((1,) * 70, "i4"), "more axes"),
    "no dtype": (lambda s: s.pool.empty(1, None), "not a dtype"),
    "unknown dtype": (lambda s: s.pool.empty(1, "float33"), "not a dtype"),
    "objects": (lambda s: s.pool.upload(np.array([None])), "Python objects"),
    "ragged": (lambda s: s.pool.upload([[1], [1, 2]]), r"upload\(\) needs a NumPy array"),
    "upload a buffer": (lambda s: s.pool.upload(s.y), "copy_from"),
    "host shape": (lambda s: s.pool.host.empty(-1, "i4"), "non-negative"),
    "write dtype": (lambda s: s.y.write(FLOATS), "float32.*int32.*astype"),
    "write shape": (lambda s: s.y.write(VALUES[1:]), r"\(1023,\).*\(1024,\).*slice"),
    "write rank": (lambda s: s.y.write(VALUES.reshape(2, -1)), "Reshape"),
    "read dtype": (lambda s: s.y.read(np.empty(N)), "float64.*int32"),
    "read shape": (lambda s: s.y.read(np.empty(N + 1, "i4")), r"\(1025,\).*\(1024,\)"),
    "read-only out": (lambda s: s.y.read(READ_ONLY), "writable"),
    "strided write_async": (lambda s: s.y.write_async(VALUES[::-1]), "C-contiguous"),
    "strided read_async": (lambda s: s.y.read_async(VALUES.copy()[::-1]), "C-contiguous"),
    "list write_async": (lambda s: s.y.write_async([0] * N), "NumPy array"),
    "read-only read_async": (lambda s: s.y.read_async(READ_ONLY), "writable"),
    "copy dtype": (lambda s: s.y.copy_from(s.floats), "float32.*int32"),
    "copy shape": (lambda s: s.y.copy_from(s.elsewhere[1:]), "slice for a part"),
    "copy an array": (lambda s: s.y.copy_from(VALUES), r"write\(\)"),
    "copy no array": (
        lambda s: s.y.copy_from(cl.Buffer(s.pool.context, 1, 4)),
        "bare pyopencl Buffer",
    ),
    "copy beyond a buffer": (
        lambda s: s.y.copy_from(
            cla.Array(s.pool.queue, N, "i4", data=cl.Buffer(s.pool.context, 1, 4))
        ),
        "bytes 0 to 4096 of a buffer of 4",
    ),
    "compare an element": (lambda s: s.y[0] != 0, r"item\(\)"),
    "assign a record's fraction": (
        lambda s: s.y.view("i4,i4").__setitem__(slice(1), [(1, 2.5)]),
        "would become 2",
    ),
    "upload as no dtype": (lambda s: s.pool.upload([1], "float33"), "float33"),
    "upload out of range": (lambda s: s.pool.upload([2**70], np.int8), "convert to its dtype"),
    "assign a fraction": (lambda s: s.y.__setitem__(..., FLOATS + 0.5), "0.5 would change"),
    "assign out of range": (lambda s: s.y.__setitem__(slice(1), [2**31]), "2147483648"),
    "assign an overflow": (lambda s: s.floats.__setitem__(slice(1), [1e39]), "float32.*overflow"),
    "assign complex": (lambda s: s.floats.__setitem__(slice(1), [1j]), "complex128.*float32"),
    "assign None": (lambda s: s.floats.__setitem__(slice(2), [None, 1]), "object.*float32"),
    "assign a list's fraction": (lambda s: s.y.__setitem__(slice(2), [1, 2.5]), "float64.*2.5"),
    "assign text": (lambda s: s.y.__setitem__(slice(1), ["1"]), "U1.*int32"),
    "assign a shape": (lambda s: s.y.__setitem__(slice(3), [1, 2]), r"\(2,\).*\(3,\)"),
    "assign a buffer": (lambda s: s.y.__setitem__(slice(3), s.y[:2]), r"\(2,\).*\(3,\)"),
    "reshape": (lambda s: s.y.reshape(3, -1), r"1024 elements.*\(3, -1\)"),
    "reshape twice unknown": (lambda s: s.y.reshape(-1, -1), "only one"),
    "reshape to floats": (lambda s: s.y.reshape(2.0, -1), "needs integers"),
    "view too wide": (lambda s: s.y[:3].view(np.int64), "last axis has 12 bytes"),
    "view with gaps": (lambda s: s.y.reshape(-1, 2)[:, 0].view("u1"), "gaps.*copy"),
    "view of objects": (lambda s: s.y.view(object), "Python objects"),
    "item": (lambda s: s.y.item(), r"one element.*\(1024,\)"),
    "len": (lambda s: len(s.y[0]), "no axis"),
    "in": (lambda s: 3 in s.y, r"read\(\)"),
    "fill fraction": (lambda s: s.y.fill(1.5), "1.5.*int32"),
    "fill range": (lambda s: s.y.fill(np.int64(2**31)), "int32"),
    "fill overflow": (lambda s: s.floats.fill(1e39), "float32"),
    "fill text": (lambda s: s.y.fill("1"), "not a number"),
    "fill an array": (lambda s: s.y.fill(VALUES), r"write\(\)"),
    "resize": (lambda s: s.y.resize(-1), "non-negative"),
    "index": (lambda s: s.y[[0, 1]], "integers, slices"),
    "trim": (lambda s: s.pool.trim("lots"), "keep='lots'.*512MiB"),
    "options": (lambda s: s.pool.build("", [1]), "options must be strings"),
    "pickle": (lambda s: pickle.dumps(s.y), r"read\(\)"),
}


@pytest.fixture
def s(pool, make_pool, make_queue):
    return SimpleNamespace(
        pool=pool,
        run=pool.run,
        **{name: built(pool.context)[name] for name in ("add", "copy", "scale")},
        y=pool.upload(VALUES),
        floats=pool.upload(FLOATS),
        swapped=pool.upload(VALUES.astype(">i4")),
        elsewhere=pool.upload(-VALUES, queue=make_queue()),
        foreign=make_pool(pool.queue).upload(-VALUES),
    )


@pytest.mark.parametrize("case", [*LAUNCHES, *OTHERS])
def test_a_refused_call_says_why_and_changes_nothing(s, case):
    call, message = (LAUNCHES | OTHERS)[case]
    before = s.pool.stats()
    with pytest.raises(clmem.ArgumentError, match=message):
        call(s)
    assert s.pool.stats() == before
    s.run(s.add, N, s.y, 1)
    assert np.array_equal(s.y.read(), VALUES + 1)


def test_a_released_argument_is_named(s):
    s.elsewhere.release()
    with pytest.raises(clmem.ReleasedError, match=r"copy\(\): argument 1 'x'.*before release"):
        s.run(s.copy, N, s.elsewhere, s.y, queue=s.pool.queue)
    assert np.array_equal(s.y.read(), VALUES)


@pytest.mark.parametrize("shape", [2**50, 2**64, (2**40, 2**40)], ids=str)
def test_an_impossible_size_is_refused_at_once(make_pool, shape):
    pool = make_pool(timeout=None)
    before = pool.stats(), pool.host.stats()
    for allocator in (pool, pool.host):
        with pytest.raises(clmem.OutOfMemoryError, match="never be allocated|can exceed"):
            allocator.zeros(shape, np.float32)
    assert (pool.stats(), pool.host.stats()) == before


def test_source_that_does_not_compile_gives_the_compilers_log(pool):
    for _ in range(2):
        with pytest.raises(clmem.BuildError, match="misspelt") as caught:
            pool.build("kernel void broken(global int *y) { *y = misspelt; }")
        assert "misspelt" in caught.value.log


@pytest.mark.parametrize(
    "setting",
    [{"limit": -1}, {"limit": "much"}, {"host_limit": 0.5}, {"timeout": -1}, {"check": "yes"}],
    ids=str,
)
def test_a_bad_setting_is_named(make_pool, setting):
    with pytest.raises(clmem.ArgumentError, match=next(iter(setting))):
        make_pool(**setting)


def test_a_context_is_not_a_queue(context):
    with pytest.raises(clmem.ArgumentError, match=r"Pass pyopencl.CommandQueue\(context\)"):
        clmem.Pool(context)


def test_objects_of_another_context_are_refused(s, make_pool):
    context = cl.Context([s.pool.queue.device])
    queue = cl.CommandQueue(context)
    with pytest.raises(clmem.ArgumentError, match=r"CommandQueue\(pool.context"):
        s.y.fill(0, queue=queue)
    with pytest.raises(clmem.ArgumentError, match="add.*'y'.*another context"):
        s.run(s.add, 1, cl.Buffer(context, cl.mem_flags.READ_WRITE, 4), 1)
    with pytest.raises(clmem.ArgumentError, match="add.*wait_for.*another context"):
        s.run(s.add, N, s.y, 1, wait_for=[cl.enqueue_marker(queue)])
    with (
        make_pool(queue) as other,
        pytest.raises(clmem.ArgumentError, match="add.*another context"),
    ):
        other.run(s.add, 1, None, 1)
    assert np.array_equal(s.y.read(), VALUES)


def test_outputs_that_interleave_do_not_overlap(s):
    array = np.zeros(2, np.int32)
    s.run(special_kernel(s, "two_outputs"), 1, Out(array[::2]), Out(array[1::2]))
    assert array.tolist() == [1, 2]


def test_a_program_is_not_iterable(context):
    with pytest.raises(TypeError, match="not iterable"):
        list(built(context))


def test_a_closed_pools_handle_cannot_be_entered(pool):
    buffer = pool.empty(N, np.int32)
    view = buffer[1:]
    pool.close()
    for handle in (buffer, view):
        with pytest.raises(clmem.ClosedError), handle:
            pass
