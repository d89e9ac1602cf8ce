"""The build's decisions."""

import importlib.util
import sys

import pytest
from setuptools.errors import PlatformError

import backend
import toolchain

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
