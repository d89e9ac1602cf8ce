from collections.abc import Callable

import pyopencl as cl

from .handles import Handle

def lent_buffer(cls: type[cl.Buffer], loan: Handle) -> cl.Buffer: ...
def lent_region(
    cls: type[cl.Buffer], loan: Handle, cut: Callable[[], cl.Buffer], nbytes: int
) -> cl.Buffer: ...
