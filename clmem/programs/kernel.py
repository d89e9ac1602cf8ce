"""The kernels of a source, on each device."""

from __future__ import annotations

from typing import NoReturn

import pyopencl as cl

from ..devices.refusals import translating
from ..engine.compiler import DriverKernel
from ..engine.core import Engine
from ..engine.kernels import CompiledKernel, signature_of
from ..errors import ArgumentError
from .building import build
from .probe import Probe
from .signature import Signature, read_signature
from .source import Source


class Builds:
    """The signatures of a source's kernels, on each device that has asked for them."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._signatures: dict[cl.Device, dict[str, Signature]] = {}
        self.log = ""

    def signatures(self, engine: Engine) -> dict[str, Signature]:
        context, device = engine.context, engine.device
        if device not in self._signatures:
            program, self.log = build(context, device, self._source)
            read = [
                read_signature(engine, DriverKernel(program, name), name, program)
                for name in _kernel_names(program)
            ]
            names = sorted({name for signature in read for name in signature.unresolved_names})
            types = Probe(context, device, self._source).resolve(names)
            self._signatures[device] = {each.name: each.resolved(types) for each in read}
        return self._signatures[device]


def _kernel_names(program: cl.Program) -> list[str]:
    try:
        # Asking for the names crashes on NVIDIA if there are none.
        return list(filter(None, program.kernel_names.split(";"))) if program.num_kernels else []
    except cl.Error as error:
        # This is how Intel says that there are none.
        if error.code != cl.status_code.INVALID_PROGRAM_EXECUTABLE:
            raise
        return []


class Kernel(CompiledKernel):
    """A kernel for `Pool.run`. Any threads, and any pools of its context, may share it."""

    def __init__(
        self, signature: Signature, builds: Builds | None = None, original: object = None
    ) -> None:
        self._kernel = DriverKernel(signature.program or original, signature.name)
        self._builds = builds
        self._svm_copies: dict[tuple[str, ...], Kernel] = {}
        # By the address of their device, which is how the engine looks them up.
        self._siblings: dict[int, Kernel] = {}
        super().__init__(self._kernel, signature, self._siblings)

    @property
    def name(self) -> str:
        name: str = signature_of(self).name
        return name

    @property
    def max_group_size(self) -> int:
        """The most items in one of its work-groups, on the device of the pool that built it."""
        most: int = signature_of(self).limits.most_items
        return most

    def _for_device_of(self, engine: Engine) -> Kernel:
        if self._builds is None or signature_of(self).device == engine.device:
            return self
        if (address := engine.device.int_ptr) not in self._siblings:
            signature = self._builds.signatures(engine).get(self.name)
            if signature is None:
                raise ArgumentError(f"The source has no {self.name}() on this pool's device.")
            self._siblings[address] = Kernel(signature)
        return self._siblings[address]

    def _for_svm(self, labels: tuple[str, ...]) -> Kernel:
        if labels not in self._svm_copies:
            self._svm_copies[labels] = Kernel(signature_of(self), original=self._kernel)
        return self._svm_copies[labels]

    def __copy__(self) -> Kernel:
        return self

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        """Refused: a kernel is launched by `Pool.run`."""
        raise ArgumentError(f"Launch it with pool.run({self.name}, global_size, *arguments).")

    def __repr__(self) -> str:
        parameters = signature_of(self).parameters
        declarations = ", ".join(parameter.declaration or "?" for parameter in parameters)
        return f"<clmem.Kernel {self.name}({declarations})>"


def for_device_of(engine: Engine, kernel: Kernel) -> Kernel:
    require_context(engine, kernel.name, signature_of(kernel).context)
    with translating():
        return kernel._for_device_of(engine)


def svm_copy(kernel: Kernel, labels: tuple[str, ...]) -> Kernel:
    """Return the copy of `kernel` that takes SVM for these parameters.

    NVIDIA goes on checking an SVM pointer after a buffer has taken its place, and refuses every
    launch of the kernel once that memory is freed.
    """
    return kernel._for_svm(labels)


def require_context(engine: Engine, name: str, context: cl.Context) -> None:
    if context != engine.context:
        raise ArgumentError(f"{name}() was built in another context. Build it with this pool.")
