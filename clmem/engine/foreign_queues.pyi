from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

def flush(queue: cl.CommandQueue) -> None: ...
def read(queue: cl.CommandQueue, memory: cl.Buffer, start: int, out: NDArray[Any]) -> None: ...
