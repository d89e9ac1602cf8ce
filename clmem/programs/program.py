"""Building OpenCL C, and the kernels that come of it."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import pyopencl as cl

from ..engine.core import Engine
from ..engine.kernels import CompiledKernel, signature_of
from ..engine.refusals import translating
from ..errors import ArgumentError
from .building import build
from .signature import read_signature
from .source import compiler_options, load_source, own_folder


class UnknownKernelError(ArgumentError, AttributeError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Kernel(CompiledKernel):
    """A kernel for `Pool.run`. Any threads, and any pools of its context, may share it."""

    def __init__(self, device: cl.Device, kernel: cl.Kernel, program: cl.Program | None) -> None:
        super().__init__(kernel, read_signature(device, kernel, program))
        self._origin = device, kernel, program
        self._svm_copies: dict[tuple[str, ...], Kernel] = {}

    def _copy_for(self, labels: tuple[str, ...]) -> Kernel:
        if labels not in self._svm_copies:
            device, kernel, program = self._origin
            copy = kernel.clone() if program is None else cl.Kernel(program, self.name)
            self._svm_copies[labels] = Kernel(device, copy, program)
        return self._svm_copies[labels]

    @property
    def name(self) -> str:
        name: str = signature_of(self).name
        return name

    def __copy__(self) -> Kernel:
        return self

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        """Refused: a kernel is launched by `Pool.run`."""
        raise ArgumentError(f"Launch it with pool.run({self.name}, global_size, *arguments).")

    def __repr__(self) -> str:
        parameters = signature_of(self).parameters
        declarations = ", ".join(parameter.declaration or "?" for parameter in parameters)
        return f"<clmem.Kernel {self.name}({declarations})>"


class Program:
    """Built OpenCL C. ``program.name`` and ``program["name"]`` give a `Kernel`."""

    def __init__(self, device: cl.Device, program: cl.Program) -> None:
        try:
            # Asking for the names crashes on NVIDIA if there are none.
            names = program.kernel_names.split(";") if program.num_kernels else []
        except cl.Error as error:
            # This is how Intel says that there are none.
            if error.code != cl.status_code.INVALID_PROGRAM_EXECUTABLE:
                raise
            names = []
        # As attributes, the kernels are found with no Python code on the way.
        self.__dict__.update(
            {name: Kernel(device, cl.Kernel(program, name), program) for name in names if name}
        )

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

    def __repr__(self) -> str:
        return f"<clmem.Program {', '.join(self.__dict__)}>"


class Builder:
    """Builds each source once for a pool."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._programs: dict[tuple[str, ...], Program] = {}
        self._lock = threading.RLock()

    def build(self, source: str | os.PathLike[str], options: str | Sequence[str]) -> Program:
        context, device = self._engine.context, self._engine.device
        self._engine.state.require_open()
        words = _checked_options(options)
        text = load_source(source, words)
        key = (text, *compiler_options(words + own_folder(source, text)))
        if key not in self._programs:
            with self._lock, translating():
                if key not in self._programs:
                    self._programs[key] = Program(device, build(context, device, text, key[1:]))
        return self._programs[key]


def _checked_options(options: Any) -> list[str]:
    try:
        words = [options] if isinstance(options, str) else list(options or ())
        if all(isinstance(word, str | os.PathLike) for word in words):
            return [os.fspath(word).encode().decode() for word in words]
    except (TypeError, ValueError):
        pass
    raise ArgumentError(
        f"build(): options must be strings, such as ['-D', 'N=4'], not {options!r}."
    )


def usable_kernel(engine: Engine, kernel: object) -> Kernel:
    """Return `kernel`, or clmem's own copy of one that pyopencl made."""
    if isinstance(kernel, Kernel):
        _require_context(engine, kernel.name, signature_of(kernel).context)
        return kernel
    if not isinstance(kernel, cl.Kernel):
        hint = "program.name" if isinstance(kernel, Program | cl.Program) else "build(source).name"
        raise ArgumentError(f"run() needs a kernel, not {type(kernel).__name__}. Pass {hint}.")
    copies: dict[tuple[cl.Context, cl.Device], Kernel] = vars(kernel).setdefault("_clmem", {})
    key = engine.context, engine.device
    if key not in copies:
        with translating():
            _require_context(engine, kernel.function_name, kernel.context)
            try:
                program: Any = kernel.program
            except cl.LogicError:  # Intel, once the user has dropped the program.
                copies[key] = Kernel(engine.device, kernel.clone(), None)
            else:
                copy = cl.Kernel(program, kernel.function_name)
                copies[key] = Kernel(engine.device, copy, program)
    return copies[key]


def svm_copy(kernel: Kernel, labels: tuple[str, ...]) -> Kernel:
    """Return the copy of `kernel` that takes SVM for these parameters.

    NVIDIA goes on checking an SVM pointer after a buffer has taken its place, and refuses every
    launch of the kernel once that memory is freed.
    """
    with translating():
        return kernel._copy_for(labels)


def _require_context(engine: Engine, name: str, context: cl.Context) -> None:
    if context != engine.context:
        raise ArgumentError(f"{name}() was built in another context. Build it with this pool.")
