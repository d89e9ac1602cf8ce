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
        *("row", "point"),
        *(
            "real",
            "vector",
            "complex_t",
            "u32",
            "byte",
            "entry",
            "body",
            "struct tagged",
            "struct opaque",
        ),
    )
}
VALUES = ("real", "u32", "s8", "vector", "pair", "entry", "body", "cfloat_t")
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
typedef float row[4];
typedef struct { float x, y; } point;
typedef struct {
    int id;
    real mass;
    float3 position;
    float turn[2][2];
    struct { short x, y; } corners[2];
} body;
"""
    + "".join(
        f"kernel void to_{name}(global {declared} *p, global uchar *y) "
        "{ *y = *(global uchar *)p; }\n"
        for name, declared in POINTERS.items()
    )
    + "".join(
        f"kernel void put_{t}(global void *y, {t} a) {{ *(global {t} *)y = a; }}\n" for t in VALUES
    )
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
        ("real", 4, "i4", r"int32.\n.*view\(np.float32\)"),
        ("real", 4, "c8", "complex64"),
        ("row", (2, 4), "f8", "float64"),
        ("point", 4, cltypes.int2, "field 'x' is int32"),
        ("point", 4, cltypes.float4, "of 16 bytes"),
        ("real", 4, "f4,i4", r"\n.*view"),
        ("u32", 4, "i8", r"where u32 is uint, but .* int64"),
        ("u32", 4, "f4", r"\n.*view\(np.uint32\)"),
        ("byte", 4, "f4", r"\n.*view\(np.uint8\)"),
        *[(name, 16, "u1", r"uint8.\n.*view") for name in ("float", "real", "u32", "cfloat_t")],
        ("entry", 4, [("count", "i8"), ("tag", "i8")], "'count' is int64 at byte 0, while .* 8"),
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
        ("real", 4, ["f4", cltypes.float4]),
        ("u32", 4, ["u4", "i4", cltypes.int2]),
        ("byte", 4, ["u1", "i1", "?"]),
        ("void", 4, [">f8", "u1", PACKED]),
        ("struct_opaque", 4, ["f8", PACKED]),
        ("entry", 4, [ALIGNED, "i8,i8", "f4", "f8", "u1", cltypes.float2, "S5"]),
        ("cfloat_t", 4, ["c8", "f4", cltypes.float2]),
        ("float2", 4, ["c8"]),
        ("row", (2, 4), ["f4"]),
        ("point", 4, [cltypes.float2, "f4"]),
        ("char", 4, ["?", "u1"]),
        ("uchar", 4, ["?"]),
        ("float", (4, 3), ["f4"]),
        ("float3", (3, 4), ["f4"]),
        ("float3", 12, ["f4"]),
        ("float3", (16, 3), [cltypes.float3]),
    ],
)
def test_all_other_memory_passes(pool, program, form, name, shape, dtypes):
    for dtype in dtypes * 2:
        assert first_byte(pool, program[f"to_{name}"], FORMS[form](pool, sevens(shape, dtype))) == 7


def test_a_dtype_that_has_passed_is_still_refused_in_rows_of_three(pool, program):
    assert first_byte(pool, program.to_vector, pool.upload(sevens((3, 4), "f4"))) == 7
    with pytest.raises(clmem.ArgumentError, match="rows of three"):
        first_byte(pool, program.to_vector, pool.upload(sevens((4, 3), "f4")))


def test_rows_count_as_they_lie_in_memory(pool, program):
    pitched = pool.pitched((4, 3), np.float32)
    pitched.write(sevens((4, 3), "f4"))
    assert first_byte(pool, program.to_float3, pitched) == 7


def body(**changes):
    """Return the dtype of the struct `body`, with other dtypes or offsets for some fields."""
    fields = {
        "id": ("i4", 0),
        "mass": ("f4", 4),
        "position": (cltypes.float3, 16),
        "turn": (("f4", (2, 2)), 32),
        "corners": (([("x", "i2"), ("y", "i2")], 2), 48),
    }
    names, places = zip(*((k, v) for k, v in (fields | changes).items() if v), strict=True)
    formats, offsets = zip(*places, strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": 64})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"id": ("u4", 0), "position": (("f4", 3), 16), "turn": (("f4", 4), 32)},
        {"padding": ("V8", 8)},
        # The source has this word, but the struct has no such field.
        {"id": None, "value": ("i4", 0)},
    ],
)
def test_fields_that_match_the_struct_s_pass(pool, program, changes):
    values, y = sevens(1, body(**changes)), pool.zeros(64, np.uint8)
    assert first_byte(pool, program.to_body, pool.upload(values)) == 7
    pool.run(program.put_body, 1, y, values[0])
    assert y.read()[0] == 7


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"id": ("i4", 4), "mass": ("f4", 0)}, "id"),
        ({"id": ("f4", 0)}, "id"),
        ({"mass": ("i4", 4), "value": ("i4", 8)}, "mass"),
        ({"mass": ("f8", 4)}, "mass"),
        ({"mass": ("S4", 4)}, "mass"),
        ({"position": ("i4,i4,i4,i4", 16)}, "position"),
        ({"corners": ((cltypes.uchar4, 2), 48)}, r"corners\[0\]\.x"),
        ({"position": (("f4", 3), 8)}, "position"),
        ({"position": (cltypes.int3, 16)}, "position"),
        ({"turn": (("i4", (2, 2)), 32)}, "turn"),
        ({"corners": (([("y", "i2"), ("x", "i2")], 2), 48)}, r"corners\[0\]\.y"),
    ],
)
def test_fields_that_differ_from_the_struct_s_are_refused(pool, program, changes, field):
    values = sevens(1, body(**changes))
    with pytest.raises(clmem.ArgumentError, match=f"'p'.* field '{field}' .*\n.*in their order"):
        first_byte(pool, program.to_body, pool.upload(values))
    with pytest.raises(clmem.ArgumentError, match=f"'a'.* field '{field}'"):
        pool.run(program.put_body, 1, pool.zeros(64, np.uint8), values[0])


def test_svm_is_judged_by_its_dtype_and_order(pool, program, needs_svm):
    def svm(*layout, **order):
        return cl.SVM(cl.csvm_empty(pool.context, *layout, alignment=128, **order))

    for memory, message in [
        (svm(4, np.float64), "float64"),
        (svm(16, np.uint8), "view"),
        (svm((2, 3), np.float32, order="F"), r"\.T"),
    ]:
        with pytest.raises(clmem.ArgumentError, match=message):
            first_byte(pool, program.to_float, memory)
    memory = svm(4, np.float32)
    cl.enqueue_copy(pool.queue, memory, sevens(4, np.float32))
    assert first_byte(pool, program.to_float, memory) == 7


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("real", 2.5, np.float32(2.5)),
        ("real", np.float64(2.5), np.float32(2.5)),
        ("real", np.int32(2), np.float32(2)),
        ("u32", 2**32 - 1, np.uint32(2**32 - 1)),
        ("s8", -128, np.int8(-128)),
        ("vector", (1, 2, 3), np.float32([1, 2, 3])),
        ("vector", cltypes.make_float4(1, 2, 3, 4), np.float32([1, 2, 3])),
        ("pair", np.complex64(1 + 2j), np.float32([1, 2])),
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
        ("u32", np.bytes_(b"abcd"), "Pass an integer"),
        ("pair", np.uint64(5), "got a uint64"),
        ("pair", cltypes.make_int2(1, 2), "got a int2"),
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
