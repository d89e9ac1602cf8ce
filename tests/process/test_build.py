"""The build's decisions, and the engine's imports, which import-linter can't see."""

import graphlib
import importlib.util
import re
import sys
from pathlib import Path

import pytest
from setuptools.errors import PlatformError

import backend
import toolchain

ENGINE = Path(__file__).parents[2] / "clmem" / "engine"
ENGINE_AND_BELOW = {"engine", "shipped", "strides", "layout", "sizes", "errors", "stats"}
IMPORT = re.compile(r"^ *(?:from +([\w.]+) +)?c?import +(\([^)]*\)|.*)", re.MULTILINE)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows takes no notice of CC")


@posix_only
@pytest.mark.parametrize("kind", ["wheel", "editable"])
@pytest.mark.parametrize(
    ("compiler", "extra"),
    [("true", []), ("false", ["ziglang"]), ("no-such-compiler", ["ziglang"])],
    ids=["working", "broken", "missing"],
)
def test_zig_is_required_only_without_a_working_compiler(monkeypatch, kind, compiler, extra):
    hook = f"get_requires_for_build_{kind}"
    monkeypatch.setattr(backend.build_meta, hook, lambda settings: ["wheel"])
    monkeypatch.setenv("CC", compiler)
    assert getattr(backend, hook)() == ["wheel", *extra]


def test_without_any_compiler_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(PlatformError, match="pip install ziglang"):
        toolchain.zig_compiler([], [])


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_zig_runs_from_this_interpreter_and_links_for_the_platform(monkeypatch, platform):
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: object())
        patch.setattr(sys, "platform", platform)
        compiler = toolchain.zig_compiler(["include"], ["libs"])
    zig = [sys.executable, "-m", "ziglang", "cc"]
    assert compiler.compiler_so[:4] == compiler.linker_so[:4] == zig
    assert ("dynamic_lookup" in compiler.linker_so) == (platform == "darwin")
    assert (compiler.include_dirs, compiler.library_dirs) == (["include"], ["libs"])


def test_missing_headers_name_the_package(monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "get_python_inc", lambda: str(tmp_path))
    with pytest.raises(PlatformError, match=r"python3-dev .* python3-devel "):
        toolchain.require_python_headers()
    (tmp_path / "Python.h").touch()
    toolchain.require_python_headers()


def test_the_users_flags_come_after_the_defaults(monkeypatch):
    monkeypatch.delenv("CFLAGS", raising=False)
    defaults = toolchain.compile_flags()
    assert {"-O2", "-g0"} <= set(defaults)
    monkeypatch.setenv("CFLAGS", "-O0 -I'a b'")
    assert toolchain.compile_flags() == [*defaults, "-O0", "-Ia b"]


def imported_names(source):
    """The full name of all that the source of an engine module imports or cimports."""
    code = re.sub(r'"""[\s\S]*?"""|#.*|\\\n', "", source)
    for origin, names in IMPORT.findall(code):
        package = importlib.util.resolve_name(origin, "clmem.engine") + "." if origin else ""
        for name in filter(str.strip, names.strip("()").split(",")):
            yield package + name.split()[0]


def engine_imports():
    """For each engine module, the names that it takes from clmem, split at the dots."""
    imports = {}
    for path in ENGINE.iterdir():
        if path.suffix in {".pxd", ".py", ".pyx"}:
            names = (name.split(".") for name in imported_names(path.read_text("utf-8")))
            imports.setdefault(path.stem, []).extend(name for name in names if name[0] == "clmem")
    assert imports
    return imports


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("cimport numpy as cnp, clmem.engine.a", ["numpy", "clmem.engine.a"]),
        ("from . cimport a, b as c", ["clmem.engine.a", "clmem.engine.b"]),
        ("from .a cimport (\n    B,  # (why)\n    C,\n)", ["clmem.engine.a.B", "clmem.engine.a.C"]),
        ("def f():\n    from ..pool import Pool", ["clmem.pool.Pool"]),
        ('"""Callers\nimport clmem."""\nimport_array()', []),
    ],
)
def test_imports_are_read_in_each_form(source, names):
    assert list(imported_names(source)) == names


def test_the_engine_imports_no_layer_above_it():
    upward = [
        f"{module} imports {'.'.join(name)}"
        for module, names in engine_imports().items()
        for name in names
        if ENGINE_AND_BELOW.isdisjoint(name[1:2])
    ]
    assert upward == []


def test_the_engines_modules_form_no_cycle():
    graph = {
        module: {name[2] for name in names if name[1:2] == ["engine"] and name[2:]} - {module}
        for module, names in engine_imports().items()
    }
    graphlib.TopologicalSorter(graph).prepare()
