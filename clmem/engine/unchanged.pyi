from collections.abc import Callable
from typing import Any, final

import pyopencl as cl

from .core import Engine

@final
class BufferConstructor:
    def __init__(
        self,
        buffer_type: type[cl.Buffer],
        engines: dict[int, Engine],
        construct: Callable[..., cl.Buffer],
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> cl.Buffer: ...

@final
class Enqueue:
    def __init__(
        self, original: Callable[..., Any], checked: Callable[..., Any], pools: Any
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
