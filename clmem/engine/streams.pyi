from collections.abc import Callable, Generator, Iterator
from typing import Any

from .core import Engine
from .handles import Handle

def stream(
    engine: Engine,
    cls: type[Handle],
    step: Callable[..., object],
    spreads: bool,
    source: Iterator[object],
    depth: int,
) -> Generator[Any]: ...
