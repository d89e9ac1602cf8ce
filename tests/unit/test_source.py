"""Kernel files as people save them, compiled by a real driver."""

import codecs
import contextlib
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.errors import ArgumentError
from clmem.programs.building import PLACEHOLDER, _padded
from clmem.programs.source import load_source
from clmem.shipped import kernel_path

# Some compilers write to the log even when all is well.
pytestmark = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")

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
    "padded": lambda text: text.encode() + bytes(512),
}


@pytest.fixture
def answer(pool):
    def build_and_run(source, options=()):
        result = np.zeros(1, np.int32)
        pool.run(pool.build(source, options).answer, 1, clmem.Out(result))
        return result[0]

    return build_and_run


@pytest.fixture
def plain_answer(pool):
    """The same through pyopencl alone, or None if that does not build it."""

    def build_and_run(text, options=()):
        try:
            program = cl.Program(pool.context, text).build(list(options), cache_dir=False)
        except cl.Error:
            return None
        result = np.zeros(1, np.int32)
        pool.run(cl.Kernel(program, "answer"), 1, clmem.Out(result))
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
        return load_source(save("main.cl", f'/* é */\n#include "value.h"\n{KERNEL}', saver), ())

    source = load(saver)
    assert VALUE in dict(source.files).values()
    assert source == load("utf-8")


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        ("shift_jis", "配列の各要素を計算するカーネルです"),
        ("gbk", "这个内核计算数组的每个元素"),
        ("cp1251", "это ядро вычисляет каждый элемент"),
        ("utf-16-le", "配列の各要素を計算するカーネルです"),
        ("utf-16-be", "这个内核计算数组的每个元素"),
    ],
)
def test_comments_in_any_script_leave_the_code_alone(tmp_path, encoding, comment):
    for spaces in range(4):
        path = tmp_path / "main.cl"
        path.write_bytes(f"// {comment}{' ' * spaces}\n{KERNEL}".encode(encoding))
        assert load_source(path, ()).files[0][1].endswith(f"\n{KERNEL}")


@pytest.mark.parametrize("saver", ["utf-16", "utf-16-be-bom"])
@pytest.mark.parametrize(
    "text", ["", "5", "\n", "// ok😀😀", "// ok 😀😀", f"// 开始{'═─' * 60}\n"]
)
def test_short_and_ornate_headers_are_read_exactly(save, saver, text):
    header = save("value.h", text, saver)
    assert dict(load_source(save("main.cl", '#include "value.h"'), ()).files)[header] == text


@pytest.mark.parametrize("symbols", ["√2", "\xa0½", "≤∑"])
def test_symbols_do_not_make_utf_8_a_code_page(tmp_path, symbols):
    path, text = tmp_path / "main.cl", f'//{symbols}\nconstant char unit[] = "µs";\n'
    path.write_bytes(text.encode())
    assert load_source(path, ()).files[0][1] == text


@pytest.mark.parametrize("spaces", range(4))
def test_one_nul_does_not_make_a_file_utf_16(tmp_path, spaces):
    path, text = tmp_path / "main.cl", f"// a\0b{' ' * spaces}\n{KERNEL}"
    path.write_bytes(text.encode())
    assert load_source(path, ()).files[0][1] == text


# Each would take hours if any part of the scan were quadratic, or worse.
LONG = 100_000
ODD_SOURCES = {
    "a comment beside a macro": '#define H "a.h" // see 0 and 00\n#include H\n',
    "words that overlap": "#define H 0 00 000\n#include H\n",
    "open comments": "#include H\n" + "#/*\n" * LONG,
    "one far end of many comments": "#/*\n" * LONG + "*/",
    "open literals": "\xa0" + '"\\' * LONG,
    "open brackets": "__has_include(<" * LONG,
    "macros on one line": "__has_include(H) " * LONG,
    "a chain of macros": "".join(f"#define M{n} M{n + 1}\n" for n in range(LONG)) + "#include M0",
    "a long name": f"#define {'0' * LONG}1 x\n#define H 0 00\n#include H",
}


@pytest.mark.parametrize("name", ODD_SOURCES)
def test_no_source_makes_the_scan_hang(tmp_path, name):
    for file in ("a.h", "0" * 50 + "1.dat"):
        (tmp_path / file).touch()
    (tmp_path / "main.cl").write_text(ODD_SOURCES[name], "utf-8")
    names = {path.name for path, _ in load_source(tmp_path / "main.cl", ()).files}
    assert names == ({"main.cl", "a.h"} if "a.h" in ODD_SOURCES[name] else {"main.cl"})


def test_many_words_kernel_do_not_make_the_padding_hang():
    text = "// kernel\n" * LONG
    assert _padded(text + ";kernel void f() {}") == f"{text};kernel void f(int {PLACEHOLDER}) {{}}"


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


def test_an_unguarded_cycle_is_an_error(save, answer):
    save("a.h", '#include "b.h"')
    save("b.h", '#include "a.h"')
    with pytest.raises(clmem.BuildError, match=r"[ab]\.h\W1\b.*nested too deep"):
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
    kept = load_source(KERNEL, options).options
    assert kept.split() == ["-D", "A=1", "-Iplain", "-cl-mad-enable"]


NAMINGS = {
    "quotes": ('#include "value.h"', "value.h"),
    "brackets": ("#include <value.h>", "searched/value.h"),
    "comments": ('/*\n*/ # /**/ include /**/ \\\n "value.h"', "value.h"),
    "parent": ('#include "../value.h"', "../value.h"),
    "absolute": ('#include "{}/value.h"', "value.h"),
    "odd name": ('#include "100% a:b/value.h"', "100% a:b/value.h"),
    "__has_include": ('#if __has_include("value.h")\n#include "value.h"\n#endif', "value.h"),
    "macro": ('#define NAME "sub/value.txt"\n#include NAME', "sub/value.txt"),
    "macro, parent": ('#define NAME "../value.h"\n#include NAME', "../value.h"),
    "option": ("#include OPTION", "searched/value.h"),
    "stringified": ("#define S(x) #x\n#include S(sub/value.h)", "sub/value.h"),
    "pasted": ("#define S(x) #x\n#define N(x) S(val##x.h)\n#include N(ue)", "value.h"),
    "in a folder": (
        "#define S(x) #x\n#define N(x) S(x)\n#include N(sub/PART.txt)",
        "sub/value.txt",
    ),
    "pasted macro": ('#define N(x) H_##x\n#define H_1 "value.h"\n#include N(1)', "value.h"),
    "import": ('#import "value.h"', "value.h"),
}


@pytest.mark.oclgrind
@pytest.mark.parametrize("naming", NAMINGS)
def test_a_header_is_found_however_it_is_named_and_an_edit_is_seen(pool, save, answer, naming):
    include, name = NAMINGS[naming]
    folder = save("main.cl", "").parent
    main = save("main.cl", f"{include.format(folder)}\n{KERNEL}")
    options = ["-I", folder / "searched", "-DOPTION=<value.h>", "-D", "PART=value"]
    for value in (1, 2):
        save(name, f"#define VALUE {value}")
        assert answer(main, options) == value
        assert pool.build(main, options) is pool.build(main, options)


def test_only_files_that_the_includes_macro_can_spell_are_read(save):
    private = save("private/key.h", "")
    save("other.h", "")
    save("sub/other.h", "")
    header = save("sub/value.h", f'#define KEY "{private}"\n#define OTHER other.h')
    main = save("main.cl", f'#define NAME "sub/value.h"\n#include NAME\n{KERNEL}')
    assert set(dict(load_source(main, ["-DFOLDER=private/key.h"]).files)) == {main, header}


def test_the_working_directory_comes_last_for_a_file(tmp_path, monkeypatch, save, answer):
    (tmp_path / "value.h").write_text("#define VALUE 1")
    monkeypatch.chdir(tmp_path)
    main = save("main.cl", f'#include "value.h"\n{KERNEL}')
    assert answer(main) == 1
    assert answer(main, ["-I", save("searched/value.h", VALUE).parent]) == 42


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no working directory")
def test_a_file_needs_no_working_directory(tmp_path, monkeypatch, save):
    header, main = save("value.h", VALUE), save("main.cl", '#include "value.h"')
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert set(dict(load_source(main, ()).files)) == {main, header}


def test_has_include_does_not_look_beside_the_includers_includer(save, answer):
    save("v.h", "")
    save("lib/outer.h", '#if !__has_include("v.h")\n#define VALUE 42\n#endif')
    assert answer(save("main.cl", f'#include "lib/outer.h"\n{KERNEL}')) == 42


def test_a_header_that_appears_is_seen(save, answer):
    test = '#if __has_include("v.h")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n'
    main = save("main.cl", test + KERNEL)
    assert answer(main) == 1
    save("v.h", "")
    assert answer(main) == 2


def test_a_header_is_also_looked_for_beside_the_includers_includer(save, answer):
    save("value.h", VALUE)
    save("lib/outer.h", '#include "value.h"')
    assert answer(save("main.cl", f'#include "lib/outer.h"\n{KERNEL}')) == 42


def test_links_keep_pragma_once_and_their_own_neighbours(save, answer):
    real = save("real/once.h", "#pragma once\nenum { ONCE = 40 };")
    folder = real.parent.parent
    with contextlib.suppress(OSError):
        (folder / "alias").symlink_to(real.parent, target_is_directory=True)
    if not (folder / "alias").is_dir():
        pytest.skip("Windows lets only some users make links, and Wine makes none")
    (folder / "alias.h").symlink_to(real)
    (folder / "outer.h").symlink_to(save("real/outer.h", '#include "two.h"'))
    save("two.h", "#define VALUE ONCE + 2")
    names = ("real/once.h", "alias/once.h", "alias.h", "outer.h")
    assert answer(save("main.cl", "".join(f'#include "{n}"\n' for n in names) + KERNEL)) == 42


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    "text",
    [
        '#include "v.h"',
        "#include <v.h>",
        '#include "both.h"',
        "#include <both.h>",
        "#include <next.h>",
        '#define NAME "v.h"\n#include NAME',
        '#line 100 "other.cl"\n#include "line.h"\nenum { VALUE = __LINE__ + LINE };',
        '#define DEPTH 0\n#include "self.h"',
        '/* \x07 */\n#include "bell.h"',
    ],
)
def test_includes_mean_what_they_do_in_pyopencl(tmp_path, monkeypatch, answer, plain_answer, text):
    deeper = "#elif DEPTH == {}\n#undef DEPTH\n#define DEPTH {}\n#include <self.h>\n".format
    steps = "".join(deeper(depth, depth + 1) for depth in range(5))
    files = {
        "v.h": "#define VALUE 1",
        "both.h": "#define VALUE 2",
        "a/both.h": "#define VALUE 3",
        "a/next.h": "#include_next <next.h>\n#define VALUE NEXT",
        "b/next.h": "#define NEXT 4",
        "line.h": "\nenum { LINE = __LINE__ };",
        "b/self.h": f"#if DEPTH == 5\n#define VALUE 5\n{steps}#endif",
        "bell.h": "#define VALUE 7 // \x07",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.chdir(tmp_path)
    source, options = f"{text}\n{KERNEL}", ["-I", "a", "-I", str(tmp_path / "b")]
    found = answer(source, options)
    assert found > 0
    assert plain_answer(source, options) in (found, None)


@pytest.mark.oclgrind
@pytest.mark.parametrize("is_file", [True, False])
def test_messages_name_the_real_file_and_line(pool, save, monkeypatch, is_file):
    save("long.h", "\n" * 50)
    header = save("wrong.h", "#pragma once\n\nconstant int a = first_mistake;\n")
    text = '#include "wrong.h"\n#if 0\n#include "long.h"\n#endif\nconstant int b = second_mistake;'
    main = save("main.cl", text)
    monkeypatch.chdir(main.parent)
    with pytest.raises(clmem.BuildError) as caught:
        pool.build(main if is_file else text)
    log, name = caught.value.log, str(main) if is_file else "<source>"
    assert re.search(rf"{re.escape(str(header))}\W3\b.*first_mistake", log)
    assert re.search(rf"{re.escape(name)}\W5\b.*second_mistake", log)
    assert "clmem-" not in log


@pytest.mark.oclgrind
def test_a_missing_last_brace_names_the_file(pool, save):
    main = save("main.cl", VALUE + KERNEL.replace("}", ""))
    with pytest.raises(clmem.BuildError, match=rf"{re.escape(str(main))}.*expected '}}'"):
        pool.build(main)


def test_a_string_is_named_also_beside_pyopencls_headers(pool):
    with pytest.raises(clmem.BuildError, match=r"<source>\W2\b.*mistake"):
        pool.build("#include <pyopencl-complex.h>\nmistake a;")


def test_a_header_that_is_not_text_is_named(pool, save):
    save("junk.h", "\x01\x02\x03", "utf-8")
    with pytest.raises(clmem.BuildError, match=r"junk\.h.* holds binary data"):
        pool.build(save("main.cl", '#include "junk.h"'))


@pytest.mark.parametrize("name", ["temporary", "temporary files"])
def test_the_copies_are_gone_after_a_build(tmp_path, monkeypatch, pool, save, answer, name):
    save("value.h", VALUE)
    main = save("main.cl", f'#include "value.h"\n{KERNEL}')
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    with pytest.raises(clmem.BuildError, match="Set TMPDIR"):
        pool.build(main)
    (tmp_path / name).mkdir()
    assert answer(main) == 42
    with pytest.raises(clmem.BuildError, match="main.cl"):
        pool.build(main, "-D out=1")
    assert not list((tmp_path / name).iterdir())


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
        load_source(path, ())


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
        load_source(source, ())


def test_every_shipped_kernel_is_found():
    shipped = list((Path(__file__).parents[2] / "kernels").glob("*.cl"))
    assert shipped
    for path in shipped:
        assert kernel_path(path.name).read_bytes() == path.read_bytes()
        assert kernel_path(path.stem) == kernel_path(path.name)
    with pytest.raises(ArgumentError, match=shipped[0].name):
        kernel_path("missing")


def test_source_with_no_kernel_builds_and_says_so_when_asked(pool):
    program = pool.build("int helper(void) { return 1; }")
    with pytest.raises(ArgumentError, match="no kernel 'helper'"):
        program["helper"]


@pytest.mark.parametrize("options", ["-D VALUE='*'", '-D VALUE="40 + 2"'])
def test_quotes_in_an_option_string_reach_the_compiler(pool, answer, plain_answer, options):
    # Drivers differ in what they make of quotes, so plain pyopencl sets the standard.
    if plain_answer(KERNEL, [options]) is None:
        with pytest.raises(clmem.BuildError):
            pool.build(KERNEL, options)
    else:
        assert answer(KERNEL, options) == 42


@pytest.mark.parametrize("form", ["list", "quoted string"])
def test_an_include_folder_may_look_as_if_it_held_an_option(answer, save, form):
    folder = save("kernels -v2/value.h", VALUE).parent
    options = ["-I", str(folder)] if form == "list" else f'-I "{folder}"'
    assert answer('#include "value.h"\n' + KERNEL, options) == 42
