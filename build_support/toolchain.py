"""Chooses what compiles the engine: the system's C compiler, or else Zig's from PyPI."""

import importlib.util
import os
import shlex
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools.errors import CCompilerError, PlatformError

# isort: split
# From Python 3.12 on, it is setuptools that provides distutils.
from distutils.ccompiler import CCompiler, new_compiler
from distutils.sysconfig import customize_compiler, get_python_inc
from distutils.unixccompiler import UnixCCompiler


def require_python_headers() -> None:
    folder = get_python_inc()
    if not Path(folder, "Python.h").is_file():
        raise PlatformError(
            f"clmem needs Python's C headers to build, and {folder} has no Python.h. "
            "Install python3-dev (Debian, Ubuntu) or python3-devel (Fedora, RHEL, SUSE) "
            f"for Python {sysconfig.get_python_version()}. Without root, use a Python from "
            "conda or uv, which comes with them."
        )


def has_compiler() -> bool:
    """Whether the compiler that setuptools would use can compile.

    Finding it on PATH isn't enough: macOS has a stub there, and gcc can be installed without
    the C library's headers.
    """
    compiler = new_compiler()
    customize_compiler(compiler)
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.c")
        probe.write_text("#include <stdlib.h>\nint main(void) { return EXIT_SUCCESS; }\n")
        try:
            compiler.compile([str(probe)], output_dir=folder)
        except (CCompilerError, PlatformError):
            return False
    return True


def zig_compiler(include_dirs: list[str], library_dirs: list[str]) -> CCompiler:
    if importlib.util.find_spec("ziglang") is None:
        raise PlatformError(
            "clmem found no working C compiler. Install one, or run `pip install ziglang`."
        )
    # Zig's default is this very CPU, and pip's cached wheel may be used on another.
    zig = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
    # Without -O2, the link first builds Zig's debugging runtime.
    link = [*zig, "-shared", "-O2"]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]
    # Python's own flags are left out: they are for the compiler that built it. With -O0, Zig
    # would add calls of a sanitizer that the link then lacks.
    build = [*zig, "-fPIC", "-fno-sanitize=undefined"]
    compiler = UnixCCompiler()
    compiler.set_executables(compiler_so=build, linker_so=link)  # type: ignore[arg-type]
    if sys.platform == "win32" and sys.maxsize > 2**32:
        # Older Pythons' headers define this for Microsoft's compiler alone.
        compiler.define_macro("MS_WIN64", "")
    compiler.set_include_dirs(include_dirs)
    compiler.set_library_dirs(library_dirs)
    return compiler


def compile_flags() -> list[str]:
    """These end the command line, so the user's come again in order to win."""
    return ["-O2", "-g0", "-fwrapv", "-DNDEBUG", *shlex.split(os.environ.get("CFLAGS", ""))]
