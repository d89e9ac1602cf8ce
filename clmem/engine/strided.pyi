from typing import final

import pyopencl as cl

@final
class StridedKernel:
    def __init__(self, context: cl.Context, device: cl.Device) -> None: ...

def strided_kernel(context: cl.Context, device: cl.Device) -> StridedKernel: ...
