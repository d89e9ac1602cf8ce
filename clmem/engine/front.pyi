from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import pyopencl as cl
from numpy.typing import ArrayLike, DTypeLike
from typing_extensions import disjoint_base

from ..layout import Shape
from .core import Engine
from .handles import Handle
from .kernels import CompiledKernel

_B = TypeVar("_B", bound=Handle)

@disjoint_base
class PoolFront(Generic[_B]):
    def __init__(
        self, engine: Engine, buffer_type: type[_B], convert_and_launch: Callable[..., cl.Event]
    ) -> None: ...
    def __class_getitem__(cls, buffer_type: object) -> Any: ...
    def empty(self, shape: Shape, dtype: DTypeLike, *, queue: cl.CommandQueue | None = None) -> _B:
        """Return a buffer that may hold old data."""
    def empty_like(
        self,
        prototype: object,
        dtype: DTypeLike | None = None,
        *,
        queue: cl.CommandQueue | None = None,
    ) -> _B:
        """Return `empty` of an array's shape and dtype, on its queue if it is this pool's."""
    def upload(
        self,
        array: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        queue: cl.CommandQueue | None = None,
    ) -> _B:
        """Return a buffer with a copy of `array`, which is yours again on return."""
    def run(
        self,
        kernel: CompiledKernel | cl.Kernel,
        global_size: Shape,
        *args: Any,
        local_size: Shape | None = None,
        global_offset: Shape | None = None,
        round_up: bool = False,
        queue: cl.CommandQueue | None = None,
        wait_for: Iterable[cl.Event] | None = None,
    ) -> cl.Event:
        """Launch `kernel` behind the earlier commands on its buffers, and return its event."""
