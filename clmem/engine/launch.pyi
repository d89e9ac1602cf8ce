from typing import final

import pyopencl as cl

from .kernels import CompiledKernel
from .queues import Command

@final
class Launch:
    @property
    def kernel(self) -> CompiledKernel: ...
    @property
    def arguments(self) -> tuple[object, ...]: ...
    @property
    def queue_wrapper(self) -> cl.CommandQueue: ...
    @property
    def is_empty(self) -> bool: ...
    @property
    def command(self) -> Command | None: ...
