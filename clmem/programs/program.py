"""Programs, each built once for a pool."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Sequence

import pyopencl as cl

from ..devices.refusals import translating
from ..engine import Engine
from ..errors import ArgumentError
from .kernel import Builds, Kernel
from .source import Source, load_source


class UnknownKernelError(ArgumentError, AttributeError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Program:
    """Built OpenCL C. ``program.name`` and ``program["name"]`` give a `Kernel`."""

    def __init__(self, engine: Engine, builds: Builds) -> None:
        # As attributes, the kernels are found with no Python code on the way.
        for name, signature in builds.signatures(engine).items():
            self.__dict__[name] = Kernel(engine, signature, builds)

    def __getitem__(self, name: str) -> Kernel:
        kernels: dict[str, Kernel] = self.__dict__
        if not isinstance(name, str) or name not in kernels:
            raise UnknownKernelError(
                f"The program has no kernel {name!r}. It has: {', '.join(kernels) or 'none'}."
            )
        return kernels[name]

    # Or Python would try program[0], program[1] and so on.
    __iter__ = None

    def __getattr__(self, name: str) -> Kernel:
        return self[name]

    def __copy__(self) -> Program:
        return self

    def __deepcopy__(self, memo: object) -> Program:
        return self

    def __repr__(self) -> str:
        return f"<clmem.Program {', '.join(self.__dict__)}>"


class Builder:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._programs: dict[Source, Program] = {}
        self._lock = threading.RLock()

    def build(self, source: str | os.PathLike[str], options: str | Sequence[str]) -> Program:
        self._engine.state.require_open()
        loaded = load_source(source, options)
        if loaded not in self._programs:
            with self._lock, translating():
                if loaded not in self._programs:
                    builds = Builds(loaded)
                    self._programs[loaded] = Program(self._engine, builds)
                    _show(builds.log)
        return self._programs[loaded]


def _show(log: str) -> None:
    # Only on request: some drivers write to the log on every build.
    setting = os.environ.get("PYOPENCL_COMPILER_OUTPUT", "").lower()
    if log and setting in ("1", "on", "t", "true", "y", "yes"):
        warnings.warn(log, cl.CompilerWarning, stacklevel=4)
