"""Kernel files as people save them, compiled by a real driver."""

import codecs
import re
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.devices import default_queue
from clmem.errors import ArgumentError
from clmem.programs.shipped import kernel_path
from clmem.programs.source import compiler_options, load_source, locate_messages

KERNEL = "kernel void answer(global int *out) { *out = VALUE; }\n"
VALUE = "// Größe, in µm\n#define VALUE \\\n    42\n"
SAVERS = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "cr-crlf": lambda text: text.replace("\n", "\r\r\n").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "bom-latin-1": lambda text: codecs.BOM_UTF8 + text.encode("latin-1"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be-bom": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
}


@pytest.fixture(scope="module")
def compiler_queue():
    return default_queue()


@pytest.fixture
def answer(compiler_queue):
    def build_and_run(source, options=()):
        program = cl.Program(compiler_queue.context, load_source(source, options))
        with warnings.catch_warnings():
            # Some compilers write to the log even when all is well.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program.build(compiler_options(options), cache_dir=False)
        result = np.zeros(1, np.int32)
        out = cl.Buffer(compiler_queue.context, cl.mem_flags.WRITE_ONLY, result.nbytes)
        kernel = cl.Kernel(program, "answer")
        kernel.set_arg(0, out)
        cl.enqueue_nd_range_kernel(compiler_queue, kernel, (1,), None)
        cl.enqueue_copy(compiler_queue, result, out)
        return result[0]

    return build_and_run


@pytest.fixture
def save(tmp_path):
    def write(name, text, saver="utf-16"):
        path = tmp_path / "my kernels é 核" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(SAVERS[saver](text))
        return path

    return write


@pytest.mark.parametrize("saver", SAVERS)
def test_every_way_of_saving_gives_the_same_text(save, saver):
    def load(saver):
        save("value.h", VALUE, saver)
        return load_source(save("main.cl", f'/* é */\n#include "value.h"\n{KERNEL}', saver))

    text = load(saver)
    assert VALUE in text
    assert text == load("utf-8")


@pytest.mark.oclgrind
def test_nested_headers_are_found_beside_their_includer(save, answer):
    save("lib/inner.h", VALUE.rstrip(), "latin-1")
    save("inner.h", "#error the wrong one")
    save("lib/outer.h", '  #  include "inner.h" /* two\nlines */ // more', "bom")
    assert answer(save("main.cl", f'#include "lib\\outer.h"\n{KERNEL}')) == 42


def test_no_break_spaces_are_spaces_outside_literals(answer):
    assert answer('#define\xa0VALUE sizeof("\xa0")\n' + KERNEL.replace(" ", "\xa0")) == 3


def test_a_string_may_have_a_bom_and_carriage_returns(answer):
    assert answer("\ufeff" + (VALUE + KERNEL).replace("\n", "\r")) == 42


@pytest.mark.parametrize("guard", ["#pragma once\n{1}", "#ifndef {0}\n#define {0}\n{1}\n#endif"])
def test_guarded_headers_may_all_include_each_other(save, answer, guard):
    includes = "".join(f'#include "h{n}.h"\n' for n in range(20))
    for n in range(20):
        save(f"h{n}.h", guard.format(f"H{n}", f"{includes}enum {{ v{n} = {n} }};"))
    main = save("main.cl", f"{includes}#define VALUE v1 + v19\n{KERNEL}")
    assert answer(main) == 20
    assert load_source(main).count("enum") == 20


@pytest.mark.parametrize("guard", ["#pragma once\n{}", "#ifndef V\n#define V\n{}\n#endif"])
@pytest.mark.parametrize("condition", [0, 1])
def test_a_guarded_header_in_a_branch_counts_once(save, answer, guard, condition):
    save("v.h", guard.format("enum { VALUE = 42 };"))
    main = f'#if {condition}\n#include "v.h"\n#endif\n#include "v.h"\n{KERNEL}'
    assert answer(save("main.cl", main)) == 42


def test_a_header_is_read_again_once_its_guard_is_undefined(save, answer):
    save("v.h", "#ifndef V\n#define V\nenum { NAME = 21 };\n#endif\n")
    again = '#undef V\n#undef NAME\n#define NAME {}\n#include "v.h"\n'.format
    assert answer(save("main.cl", f"{again('a')}{again('b')}#define VALUE a + b\n{KERNEL}")) == 42


def test_a_file_may_include_itself_as_a_template(save, answer):
    main = f'#ifndef VALUE\n#define VALUE 42\n#include "main.cl"\n#else\n{KERNEL}#endif\n'
    assert answer(save("main.cl", main)) == 42


def test_an_unguarded_cycle_names_the_fix(save, answer):
    save("a.h", '#include "b.h"')
    save("b.h", '#include "a.h"')
    with pytest.raises(cl.RuntimeError, match=r"a\.h' includes itself without end. Add #pragma"):
        answer(save("main.cl", f'#include "a.h"\n{VALUE}{KERNEL}'))


@pytest.mark.parametrize(
    "inert",
    [
        '// #include "bad.h"',
        '/*\n#include "bad.h"\n*/',
        '// continued \\\n#include "bad.h"',
        '#define TEXT /* one\n#include "bad.h"\n*/ 1',
        '#define OPENER "/*"',
        '#if 0\n#include "bad.h"\n#include "missing.h"\n#include "junk.h"\n#endif',
    ],
)
def test_includes_that_do_not_count(save, answer, inert):
    save("bad.h", "/* a comment */\n#error included\n")
    save("junk.h", "\x01\x02\x03", "utf-8")
    save("value.h", VALUE)
    assert answer(save("main.cl", f'{inert}\n#include "value.h"\n/* */{KERNEL}')) == 42


@pytest.mark.parametrize("form", [["-I", "{}"], ["-I{}"], ['-I "{}" -DA'], ["-DA", "-I {}", "-DB"]])
def test_include_folders_may_have_spaces(save, answer, form):
    folder = save("value.h", VALUE).parent
    assert answer(f"#include <value.h>\n{KERNEL}", [item.format(folder) for item in form]) == 42


def test_other_options_reach_the_compiler():
    options = ["-D", "A=1", "-I", "a b", "-Iplain", "-cl-mad-enable"]
    assert compiler_options(options)[0].split() == ["-D", "A=1", "-Iplain", "-cl-mad-enable"]


def test_pyopencls_own_headers_are_left_to_the_compiler(save):
    line = "#include <pyopencl-complex.h>\n"
    assert line in load_source(save("main.cl", line + KERNEL))


def test_an_edited_header_changes_the_text(save):
    main = save("main.cl", f'#include "value.h"\n{KERNEL}')
    save("value.h", "#define VALUE 1")
    before = load_source(main)
    save("value.h", "#define VALUE 2")
    assert load_source(main) != before


@pytest.mark.oclgrind
def test_messages_name_the_real_file_and_line(save, answer):
    save("long.h", "\n" * 50)
    save("wrong.h", "#pragma once\n\nconstant int a = first_mistake;\n")
    main = '#include "wrong.h"\n#if 0\n#include "long.h"\n#endif\nconstant int b = second_mistake;'
    with pytest.raises(cl.RuntimeError) as caught:
        answer(save("main.cl", main))
    log = locate_messages(str(caught.value), load_source(save("main.cl", main)))
    assert re.search(r"wrong\.h\W3\b.*first_mistake", log)
    assert re.search(r"main\.cl\W5\b.*second_mistake", log)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (bytes(range(256)), "binary data"),
        (b"\x03\x02\x23\x07\x00\x00\x01\x00" * 8, "binary data"),
        (np.ones(64, np.float32).tobytes(), "binary data"),
    ],
    ids=["empty", "bytes", "spir-v", "floats"],
)
def test_a_file_that_is_not_source_is_refused(tmp_path, content, message):
    path = tmp_path / "odd.cl"
    path.write_bytes(content)
    with pytest.raises(ArgumentError, match=rf"odd\.cl.*{message}"):
        load_source(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Path("missing.cl"), "no file 'missing.cl' in "),
        (Path("a\0b"), "not a valid path"),
        (Path(), "is a folder"),
        ("my kernels/scale.cl", r"Pass pathlib.Path\('my kernels/scale.cl'\)"),
        ("kernels/scale", "looks like a file name"),
        (" \n", "is empty"),
        ("k\0e\0r\0;", "UTF-16"),
        (KERNEL.encode(), "of type bytes"),
        (None, "of type NoneType"),
    ],
)
def test_a_bad_source_names_its_cause(source, message):
    with pytest.raises(ArgumentError, match=message):
        load_source(source)


def test_every_shipped_kernel_is_found():
    shipped = list((Path(__file__).parents[2] / "kernels").glob("*.cl"))
    assert shipped
    for path in shipped:
        assert kernel_path(path.name).read_bytes() == path.read_bytes()
        assert kernel_path(path.stem) == kernel_path(path.name)
    with pytest.raises(ArgumentError, match=shipped[0].name):
        kernel_path("missing")


def pools_answer(pool, source, options=()):
    result = np.zeros(1, np.int32)
    pool.run(pool.build(source, options).answer, 1, clmem.Out(result))
    return result[0]


def test_source_with_no_kernel_builds_and_says_so_when_asked(pool):
    program = pool.build("int helper(void) { return 1; }")
    with pytest.raises(ArgumentError, match="no kernel 'helper'"):
        program["helper"]


@pytest.mark.parametrize("options", ["-D VALUE='*'", '-D VALUE="40 + 2"'])
def test_quotes_in_an_option_string_reach_the_compiler(pool, answer, options):
    # Drivers differ in what they make of quotes, so plain pyopencl sets the standard.
    try:
        expected = answer(KERNEL, [options])
    except cl.Error:
        with pytest.raises(clmem.BuildError):
            pool.build(KERNEL, options)
    else:
        assert pools_answer(pool, KERNEL, options) == expected == 42


@pytest.mark.parametrize("form", ["list", "quoted string"])
def test_an_include_folder_may_look_as_if_it_held_an_option(pool, save, form):
    folder = save("kernels -v2/value.h", VALUE).parent
    options = ["-I", str(folder)] if form == "list" else f'-I "{folder}"'
    assert pools_answer(pool, '#include "value.h"\n' + KERNEL, options) == 42


def test_a_header_that_a_macro_names_is_found_beside_the_file(pool, tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 42\n")
    (tmp_path / "main.cl").write_text('#define HEADER "value.h"\n#include HEADER\n' + KERNEL)
    assert pools_answer(pool, tmp_path / "main.cl") == 42
