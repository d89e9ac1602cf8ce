"""Builds the engine's extension module. The metadata is in setup.cfg."""

import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# A build frontend doesn't put the source tree on the path.
sys.path.insert(0, str(Path(__file__).absolute().parent / "build_support"))
import toolchain

ENGINE = Path("clmem/engine")
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "auto_pickle": False,
    "binding": False,
    "boundscheck": False,
    "cdivision": True,
    # Gives stubtest the signatures to compare.
    "embedsignature": True,
    "embedsignature.format": "clinic",
    # An object that was made without __init__ has None in its fields, and must not crash on them.
    "nonecheck": True,
}


class BuildEngine(build_ext):
    def build_extensions(self) -> None:
        toolchain.require_python_headers()
        if not toolchain.has_compiler():
            self.compiler = toolchain.zig_compiler(self.include_dirs, self.library_dirs)
        # Translating here and not before setup() keeps the C out of the sdist.
        translated = cythonize(  # type: ignore[no-untyped-call]
            self.extensions,
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            force=self.force,
        )
        sources = {extension.name: extension.sources for extension in translated}
        for extension in self.extensions:
            extension.sources = sources[extension.name]
            if self.compiler.compiler_type != "msvc":
                extension.extra_compile_args = toolchain.compile_flags()
        super().build_extensions()


setup(
    packages=[*find_packages(include=["clmem", "clmem.*"]), "clmem.kernels"],
    ext_modules=[
        Extension(
            "clmem.engine.compiled",
            [(ENGINE / "compiled.pyx").as_posix()],
            include_dirs=[ENGINE.as_posix(), numpy.get_include()],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
            depends=[header.as_posix() for header in sorted(ENGINE.rglob("*.h"))],
        )
    ],
    cmdclass={"build_ext": BuildEngine},
)
