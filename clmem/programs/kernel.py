"""The kernels of a source, on each device."""

from __future__ import annotations

import pyopencl as cl

from ..devices.refusals import translating
from ..engine import DriverKernel, Engine, KernelFront
from ..errors import ArgumentError
from ..memory.buffer import Buffer
from ..memory.fill import zeroed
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


class Kernel(KernelFront):
    """Call it to launch it. Any threads, and any pools of its context, may share it."""

    # For the temporaries of host arrays, and for those that are too big for the driver's fill.
    _buffer_type = Buffer
    _zero = staticmethod(zeroed)

    def __init__(
        self,
        engine: Engine,
        signature: Signature,
        builds: Builds | None = None,
        original: object = None,
    ) -> None:
        self._builds = builds
        owner = DriverKernel(signature.program or original, signature.name)
        super().__init__(owner, signature, engine)

    @property
    def name(self) -> str:
        name: str = self._signature.name
        return name

    @property
    def max_group_size(self) -> int:
        """The most items in one of its work-groups, on the device of the pool that built it."""
        most: int = self._signature.limits.most_items
        return most

    def _copy_for(self, engine: Engine) -> Kernel:
        """Return a new kernel object for the engine's device. The engine asks once for each use."""
        signature = self._signature
        with translating():
            if self._builds is not None:
                signature = self._builds.signatures(engine).get(self.name)
            if signature is None:
                raise ArgumentError(f"The source has no {self.name}() on this pool's device.")
            return Kernel(engine, signature, original=self._owner)

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __repr__(self) -> str:
        parameters = self._signature.parameters
        declarations = ", ".join(parameter.declaration or "?" for parameter in parameters)
        return f"<clmem.Kernel {self.name}({declarations})>"
