"""What buffers, views, pitched memory and images share: a lifetime, transfers and copies."""

from __future__ import annotations

import contextlib
import numbers
import traceback
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray
from pyopencl.array import Array

from ..background.futures import Fetch
from ..background.worker import future_of
from ..engine import Handle, require_alive
from ..errors import HOW_TO_APPLY, ArgumentError, OutOfMemoryError
from ..pressure.out_of_memory import clears_frames
from .copying import copy
from .fill import fill
from .values import value_bytes

if TYPE_CHECKING:
    from ..pool import Pool

M = TypeVar("M", bound="DeviceMemory")
Events = Iterable[cl.Event] | None
# These of NumPy's functions look only at the shape or the dtype.
_DESCRIBING = (
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.can_cast,
    np.iscomplexobj,
    np.isrealobj,
)
# Those that a pyopencl array has, and its class does not.
_ARRAY_ATTRIBUTES = {"allocator", "base_data", "context", "events", "offset", "strides"}


@contextlib.contextmanager
def released_on_error(handle: Handle) -> Iterator[None]:
    try:
        yield
    except BaseException:
        handle.release()  # The traceback would keep it.
        raise


def _has_values(other: object) -> bool:
    if isinstance(other, list | tuple) and other:
        return _has_values(other[0])
    return isinstance(other, numbers.Number | bytes | np.generic | np.ndarray | Array)


class DeviceMemory(Handle):
    """Pooled device memory. A context manager that releases it."""

    __slots__ = ()

    @property
    def pool(self) -> Pool:
        """The pool that it came from."""
        pool: Pool = self._pool
        return pool

    @clears_frames
    def write(
        self, array: ArrayLike, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Copy in an array of the same shape and dtype. It is yours again on return."""
        self._engine.write(self, array, queue, wait_for)

    @clears_frames
    def write_async(
        self, array: NDArray[Any], *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> cl.Event:
        """Start copying in a C-contiguous array. Leave it alone until the event has ended."""
        return self._engine.transfer(self, array, queue, wait_for, True)

    @clears_frames
    def read_async(
        self, out: NDArray[Any], *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> cl.Event:
        """Start copying out to a C-contiguous array. Leave it alone until the event has ended."""
        return self._engine.transfer(self, out, queue, wait_for, False)

    @clears_frames
    def fetch(self, *, queue: cl.CommandQueue | None = None, wait_for: Events = None) -> Fetch:
        """Start a read, and return an awaitable future of its array. Release may follow at once."""
        return future_of(self._engine.begin_read(self, queue, wait_for), self._engine.traits)

    @clears_frames
    def copy_from(
        self,
        other: Handle | Array,
        *,
        queue: cl.CommandQueue | None = None,
        wait_for: Events = None,
    ) -> cl.Event:
        """Copy any device memory of the same shape and dtype, and return the event."""
        return copy(self._engine, self, other, queue, wait_for)

    def _empty_like(self: M) -> M:
        raise NotImplementedError

    def __copy__(self: M) -> M:
        require_alive(self)
        with released_on_error(result := self._empty_like()):
            if not self._is_unwritten:
                self._engine.copy(result, self, None, None)
        return result

    def __deepcopy__(self: M, memo: object) -> M:
        return self.__copy__()

    def __bool__(self) -> bool:
        if self.size == 1:
            raise ArgumentError("This element is on the device. Test its item(), or read() it.")
        return True

    def __eq__(self, other: object) -> bool:
        # Otherwise `while flags[0] != 0` would never end.
        are_elements = isinstance(other, Handle) and not (self.shape or other.shape)
        if other is not self and (are_elements or _has_values(other)):
            self._refuse_comparison(other)
        return other is self or NotImplemented

    def _refuse_comparison(self, other: object) -> NoReturn:
        raise ArgumentError(
            f"The values of {self!r} are on the device. Compare its item(), or what read() gives."
        )

    __lt__ = __le__ = __gt__ = __ge__ = _refuse_comparison
    __hash__ = Handle.__hash__

    def _refuse_arithmetic(self, other: object = None) -> NoReturn:
        raise ArgumentError(
            f"{self!r} has no arithmetic. Its read() gives a NumPy array. {HOW_TO_APPLY}"
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __neg__ = __abs__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = _refuse_arithmetic

    if not TYPE_CHECKING:  # A type checker would take any name for right.

        def __getattr__(self, name):
            is_arrays = name in _ARRAY_ATTRIBUTES or hasattr(Array, name)
            hint = f" It is no pyopencl array. {HOW_TO_APPLY}" if is_arrays else ""
            raise AttributeError(f"clmem's {type(self).__name__} has no attribute {name!r}.{hint}")

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        if dtype == np.dtype(object):  # An array of buffers, which the caller has asked for.
            holder = np.empty((), object)
            holder[()] = self
            return holder
        raise ArgumentError(
            f"NumPy cannot use {self!r}, which is on the device. "
            "Call its read() for an array, or item() for one element."
        )

    # Some functions, such as array_equal, would take a refusal in __array__ for an answer.
    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return (
            function.__wrapped__(*args, **kwargs) if function in _DESCRIBING else self.__array__()
        )


class Fillable(DeviceMemory):
    __slots__ = ()

    def fill(
        self, value: Any, *, queue: cl.CommandQueue | None = None, wait_for: Events = None
    ) -> None:
        """Set every element to `value`."""
        pattern = self._element_bytes(value) or value_bytes(value, self.dtype)
        try:
            fill(self._engine, self, pattern, queue, wait_for)
        except OutOfMemoryError as error:  # As `clears_frames` does, without the cost of a call.
            traceback.clear_frames(error.__traceback__)
            del self
            raise
