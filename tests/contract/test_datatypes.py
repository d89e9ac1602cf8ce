"""Memory that a kernel would misread is refused, also behind a typedef. No other memory is."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import cltypes

import clmem

from ..launching import built
from ..table import REAL, intercept

pytestmark = pytest.mark.oclgrind

POINTERS = {
    name.replace(" ", "_"): name
    for name in (
        *("float", "float2", "float3", "char", "uchar", "uchar3", "void", "cfloat_t"),
        *("real", "vector", "complex_t", "u32", "byte", "entry", "struct tagged", "struct opaque"),
    )
}
VALUES = ("real", "u32", "s8", "vector", "pair", "entry", "cfloat_t")
SOURCE = (
    """
#include <pyopencl-complex.h>
typedef float real;
typedef float3 vector;
typedef float2 pair;
typedef cfloat_t complex_t;
typedef uint u32;
typedef uchar byte;
typedef signed char s8;
typedef struct { int tag; long count; } entry;
struct tagged { char tag; float value; };
struct opaque;
"""
    + "".join(
        f"kernel void to_{name}(global {declared} *p, global uchar *y) "
        "{ *y = *(global uchar *)p; }\n"
        for name, declared in POINTERS.items()
    )
    + "".join(f"kernel void put_{t}(global {t} *y, {t} a) {{ *y = a; }}\n" for t in VALUES)
)
PACKED = np.dtype([("tag", "i4"), ("count", "i8")])
ALIGNED = np.dtype([("tag", "i4"), ("count", "i8")], align=True)
FORMS = {
    "buffer": lambda pool, array: pool.upload(array),
    "In": lambda pool, array: clmem.In(array),
    "InOut": lambda pool, array: clmem.InOut(array),
    "pyopencl": lambda pool, array: cla.to_device(pool.queue, array),
}


@pytest.fixture
def program(context):
    return built(context, SOURCE)


def sevens(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(7)
    return array


def first_byte(pool, kernel, argument):
    y = pool.zeros(1, np.uint8)
    pool.run(kernel, 1, argument, y)
    return y.read()[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("real", 4, "f8", r"where real is float, but .* float64.\n.*np.float32"),
        ("real", 4, "f2", r"float16.\n.*np.float32"),
        ("real", 4, "c16", r"complex128.\n.*np.float32"),
        ("vector", 4, cltypes.double4, r"where vector is float3, but .* double4.\n.*np.float32"),
        ("cfloat_t", 4, "c16", r"complex128.\n.*np.complex64"),
        ("cfloat_t", 4, "f8", r"float64.\n.*np.float32"),
        ("complex_t", 4, "c16", r"complex128.\n.*np.complex64"),
        ("float2", 4, "c16", r"complex128.\n.*np.complex64"),
        ("float", 4, "c8", r"complex64.\n.*np.float32"),
        ("float", 4, "?", r"bool.\n.*np.float32"),
        ("real", 4, ">f4", r">f4, whose byte order.*\n.*np.float32"),
        ("u32", 4, ">u4", r">u4, whose byte order.*\n.*np.uint32"),
        ("entry", 4, ALIGNED.newbyteorder(), r"byte order.*\n.*newbyteorder"),
        ("entry", 4, [("both", ">i8", 2)], "byte order"),
        ("float3", (4, 3), "f4", r"rows of three, in 12 .* takes 16.\nPad the rows to four"),
        ("vector", (2, 4, 3), "f4", "rows of three"),
        ("vector", 4, "f4,f4,f4", "rows of three"),
        ("float3", 4, "f4,f4,f4", "rows of three"),
        ("uchar3", (4, 3), "u1", "rows of three, in 3 .* takes 4"),
        ("entry", 4, PACKED, r"where entry is 16 bytes, but .* of 12 bytes.\n.*align=True"),
        ("struct_tagged", 4, "i1,f4", "is 8 bytes, but .* of 5 bytes"),
    ],
)
def test_memory_that_would_be_misread_is_refused(pool, program, form, name, shape, dtype, message):
    with pytest.raises(clmem.ArgumentError, match=f"argument 1 'p' is 'global .*{message}"):
        first_byte(pool, program[f"to_{name}"], FORMS[form](pool, sevens(shape, dtype)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "shape", "dtypes"),
    [
        ("real", 4, ["f4", "c8", "i4", "i8", "u1", cltypes.float4, "f4,i4", "f4,f4,f4"]),
        ("u32", 4, ["f4", "f8", "?", PACKED]),
        ("byte", 4, [">f8", PACKED]),
        ("void", 4, [">f8", PACKED]),
        ("struct_opaque", 4, ["f8", PACKED]),
        ("entry", 4, [ALIGNED, "i8,i8", "f4", "f8", "u1", cltypes.float2, "S5"]),
        ("cfloat_t", 4, ["c8", "f4", cltypes.float2, "i8"]),
        ("float2", 4, ["c8"]),
        ("char", 4, ["?"]),
        ("uchar", 4, ["?"]),
        ("float", (4, 3), ["f4"]),
        ("float3", (3, 4), ["f4"]),
        ("float3", 12, ["f4"]),
        ("float3", (16, 3), ["u1", cltypes.float3]),
    ],
)
def test_all_other_memory_passes(pool, program, form, name, shape, dtypes):
    for dtype in dtypes * 2:
        assert first_byte(pool, program[f"to_{name}"], FORMS[form](pool, sevens(shape, dtype))) == 7


def test_a_dtype_that_has_passed_is_still_refused_in_rows_of_three(pool, program):
    assert first_byte(pool, program.to_vector, pool.upload(sevens((3, 4), "i4"))) == 7
    with pytest.raises(clmem.ArgumentError, match="rows of three"):
        first_byte(pool, program.to_vector, pool.upload(sevens((4, 3), "i4")))


def test_rows_count_as_they_lie_in_memory(pool, program):
    pitched = pool.pitched((4, 3), np.float32)
    pitched.write(sevens((4, 3), "f4"))
    assert first_byte(pool, program.to_float3, pitched) == 7
    assert first_byte(pool, program.to_float3, cla.to_device(pool.queue, sevens((3, 4), "f4").T))
    with pytest.raises(clmem.ArgumentError, match="rows of three"):
        first_byte(pool, program.to_float3, cla.to_device(pool.queue, sevens((4, 3), "f4").T))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("real", 2.5, np.float32(2.5)),
        ("real", np.float64(2.5), np.float32(2.5)),
        ("real", np.int32(2), np.float32(2)),
        ("u32", 2**32 - 1, np.uint32(2**32 - 1)),
        ("u32", np.bytes_(b"abcd"), np.bytes_(b"abcd")),
        ("s8", -128, np.int8(-128)),
        ("vector", (1, 2, 3), np.float32([1, 2, 3])),
        ("vector", cltypes.make_float4(1, 2, 3, 4), np.float32([1, 2, 3])),
        ("pair", np.complex64(1 + 2j), np.float32([1, 2])),
        ("pair", np.uint64(5), np.uint64(5)),
        ("cfloat_t", np.complex128(1 + 2j), np.float32([1, 2])),
        ("entry", np.array((1, 2), "i8,i8"), np.int32(1)),
    ],
)
def test_a_value_is_converted_for_a_typedef(pool, program, name, value, expected):
    y = pool.zeros(16, np.uint8)
    pool.run(program[f"put_{name}"], 1, y, value)
    assert y.read().tobytes().startswith(expected.tobytes())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("real", 1e39, "where real is float, but 1e.39 is out of its range"),
        ("u32", -1, "out of its range"),
        ("u32", np.float32(2), "Pass an integer"),
        ("s8", 128, "from -128 to 127"),
        ("vector", (1, 2), "got 2 values"),
        ("cfloat_t", np.float64(1), "got a float64"),
        ("entry", np.zeros((), PACKED), "is 16 bytes, but got .* of 12 bytes"),
        ("entry", 3, "got a int. Pass a NumPy scalar"),
    ],
)
def test_a_value_that_would_be_misread_is_refused(pool, program, name, value, message):
    with pytest.raises(clmem.ArgumentError, match=f"argument 2 'a' is '{name}', .*{message}"):
        pool.run(program[f"put_{name}"], 1, pool.zeros(16, np.uint8), value)


@pytest.mark.parametrize(
    "start",
    [
        "typedef double real; typedef double2 pair;",
        "#define float double\n#define float2 double2\ntypedef float real; typedef float2 pair;",
        (
            "#define PYOPENCL_DEFINE_CDOUBLE\n#include <pyopencl-complex.h>\n"
            "typedef double real; typedef cdouble_t pair;"
        ),
    ],
)
def test_doubles(pool, start):
    if "cl_khr_fp64" not in pool.queue.device.extensions:
        pytest.skip("the device has no doubles")
    kernel = pool.build(f"""#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n{start}
        kernel void k(global double2 *y, global pair *x, real a) {{ *y = a; }}""").k
    y = pool.zeros(1, np.complex128)
    pool.run(kernel, 1, y, y, 0.1)
    assert y.read() == 0.1 + 0.1j
    with pytest.raises(clmem.ArgumentError, match=r"'x'.*complex64.\n.*np.complex128"):
        pool.run(kernel, 1, y, pool.zeros(2, np.complex64), 0.1)


def test_a_programs_own_cfloat_t_is_what_the_compiler_says(pool):
    put = pool.build("typedef int4 cfloat_t; kernel void put(global int4 *y, cfloat_t a) {*y = a;}")
    y = pool.zeros(4, np.int32)
    pool.run(put.put, 1, y, (1, 2, 3, 4))
    assert y.read().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("parameters", "builds"),
    [("global void *a, global float4 *b, local real *c", 1), ("global real *a, u32 b", 2)],
)
def test_the_compiler_is_asked_once_and_only_if_a_signature_needs_it(pool, parameters, builds):
    calls = []
    source = "typedef float real; typedef uint u32;" + "".join(
        f"kernel void {name}({parameters}) {{}}" for name in "ab"
    )
    with intercept(clBuildProgram=lambda *a: calls.append(a) or REAL["clBuildProgram"](*a)):
        pool.build(source)
        pool.build(source)
    assert len(calls) == builds


def test_where_the_compiler_cannot_answer_a_typedef_takes_any_memory_and_exact_values(pool):
    source = "typedef float real; kernel void put(global real *y, real a) { *y = a; }"
    put = pool.build(source, "-D__builtin_types_compatible_p=missing").put
    y = pool.zeros(1, np.float64)
    pool.run(put, 1, y, np.float32(2))
    assert y.read().view(np.float32)[0] == 2
    with pytest.raises(clmem.ArgumentError, match="does not resolve"):
        pool.run(put, 1, y, 2.0)


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_pyopencls_complex_types_are_known_in_its_own_kernels_too(pool):
    program = cl.Program(pool.context, SOURCE).build("-cl-kernel-arg-info", cache_dir=False)
    with pytest.raises(clmem.ArgumentError, match="np.complex64"):
        first_byte(pool, cl.Kernel(program, "to_cfloat_t"), pool.zeros(1, np.complex128))
