from typing import final

import pyopencl as cl

from .handles import Handle
from .kernels import CompiledKernel
from .operations import Operation

@final
class Launch(Operation):
    @property
    def kernel(self) -> CompiledKernel: ...
    @property
    def passed(self) -> dict[int, Handle]: ...
    @property
    def queue_wrapper(self) -> cl.CommandQueue: ...
    @property
    def is_empty(self) -> bool: ...
