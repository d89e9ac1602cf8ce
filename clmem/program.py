"""Building OpenCL C, and the kernels that come of it."""

from __future__ import annotations

import os
import re
import threading
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import pyopencl as cl

from . import driver, process
from .errors import ArgumentError, BuildError
from .geometry import GroupLimits
from .launcher import Launcher, make_launcher
from .signature import read_parameters
from .source import compiler_options, load_source, locate_messages, own_folder

if TYPE_CHECKING:
    from .core import Core

# `warnings.catch_warnings` is not safe to interleave.
_build_lock = threading.RLock()

_ARGUMENT_INFO = "-cl-kernel-arg-info"
_PLACEHOLDER = "clmem_placeholder"
_NO_PARAMETERS = re.compile(r"(\b(?:__)?kernel\b[^;{}]*?\bvoid\s+\w+\s*)\(\s*(?:void\s*)?\)")


class UnknownKernelError(ArgumentError, AttributeError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Kernel:
    """A kernel for `Pool.run`. Any threads, and any pools of its context, may share it."""

    def __init__(self, core: Core, raw: Any, program: cl.Program | None) -> None:
        self._core = core
        # On Intel a kernel does not keep its program's handle valid.
        self._program = program
        self._name: str = raw.function_name
        # Setting arguments and enqueueing is not atomic. Nobody else has this object, and the
        # pool's lock guards it.
        self._raw = raw
        self._parameters = read_parameters(self._raw)
        if self._parameters and self._parameters[0].label.endswith(repr(_PLACEHOLDER)):
            self._raw._set_arg_buf(0, bytes(4))
            self._parameters = ()
        self._limits = GroupLimits(core.device, raw, program)
        self._held: list[object] = [None] * len(self._parameters)
        self._launch: Launcher = make_launcher(core, self._raw, self._parameters, self._held)

    @property
    def name(self) -> str:
        return self._name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ArgumentError(f"Launch it with pool.run({self._name}, global_size, *arguments).")

    def __repr__(self) -> str:
        declarations = ", ".join(parameter.declaration or "?" for parameter in self._parameters)
        return f"<clmem.Kernel {self._name}({declarations})>"


class Program:
    """Built OpenCL C. ``program.name`` and ``program["name"]`` give a `Kernel`."""

    def __init__(self, core: Core, program: cl.Program) -> None:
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
            {name: Kernel(core, cl.Kernel(program, name), program) for name in names if name}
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

    def __init__(self, core: Core) -> None:
        self._core = core
        self._programs: dict[tuple[str, ...], Program] = {}

    def build(self, source: str | os.PathLike[str], options: str | Sequence[str]) -> Program:
        self._core.check_open()
        words = _checked_options(options)
        text = load_source(source, words)
        key = (text, *compiler_options(words + own_folder(source, text)))
        if key not in self._programs:
            with _build_lock, process.slow_driver_call():
                if key not in self._programs:
                    try:
                        self._programs[key] = Program(self._core, self._build(key[0], key[1:]))
                    except cl.Error as error:
                        raise driver.translate(error) from error
        return self._programs[key]

    def _build(self, text: str, options: Sequence[str]) -> Any:
        try:
            return self._compile(text, options, _ARGUMENT_INFO)
        except BuildError as error:
            if "ptxas" not in error.log:
                raise
        # NVIDIA's assembler chokes on the argument information of a kernel that has no parameters.
        # Give such kernels one, and if that won't do, go without the information.
        try:
            padded = _NO_PARAMETERS.sub(rf"\1(int {_PLACEHOLDER})", text)
            return self._compile(padded, options, _ARGUMENT_INFO)
        except BuildError:
            return self._compile(text, options)

    def _compile(self, text: str, options: Sequence[str], *own_options: str) -> Any:
        device = self._core.device
        program: Any = cl.Program(self._core.context, text)
        with warnings.catch_warnings():
            # Some drivers write to the log on every build. PYOPENCL_COMPILER_OUTPUT=1 shows it.
            warnings.filterwarnings("ignore", "Non-empty compiler output|Pre-build attribute")
            # Touching the program first bypasses pyopencl's cache of binaries, which have lost
            # the argument names and types.
            _ = program.int_ptr
            try:
                program.build([*options, *own_options], devices=[device])
            except cl.Error as error:
                if isinstance(driver.translate(error), driver.DriverShortageError):
                    raise
                log = program.get_build_info(device, cl.program_build_info.LOG)
                log = locate_messages(log, text).strip() or str(error)
                given = f" with options {' '.join(options)}" if options else ""
                message = f"The source does not compile{given} for {device.name.strip()}:\n{log}"
                raise BuildError(message, log) from None
        return program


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


def twin_for(core: Core, kernel: object) -> Kernel:
    """Return a pool's own copy of a kernel that pyopencl or another pool made."""
    twins: dict[Core, Kernel] = getattr(kernel, "_clmem_twins", {})
    if core in twins:
        return twins[core]
    core.check_open()
    if not isinstance(kernel, Kernel | cl.Kernel):
        hint = "program.name" if isinstance(kernel, Program | cl.Program) else "build(source).name"
        raise ArgumentError(f"run() needs a kernel, not {type(kernel).__name__}. Pass {hint}.")
    raw: Any = kernel._raw if isinstance(kernel, Kernel) else kernel
    try:
        if raw.context != core.context:
            raise ArgumentError(
                f"{raw.function_name}() was built in another context. Build it with this pool."
            )
        try:
            program = raw.program
        except cl.LogicError:  # Intel, once the user has dropped the program.
            twin = Kernel(core, raw.clone(), None)
        else:
            twin = Kernel(core, cl.Kernel(program, raw.function_name), program)
    except cl.Error as error:
        raise driver.translate(error) from error
    open_twins = {other: old for other, old in twins.items() if not other.is_closed}
    kernel._clmem_twins = {**open_twins, core: twin}  # type: ignore[union-attr]
    return twin
