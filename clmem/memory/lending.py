"""Real pyopencl buffers on pooled memory, for code that knows nothing of clmem."""

from __future__ import annotations

from functools import partial
from operator import index
from typing import Any

import pyopencl as cl

from ..engine import Handle, is_forked, lent_region
from ..errors import RegionError, ReleasedError


class LentBuffer(cl.Buffer):
    """A ``pyopencl.Buffer`` that returns to its pool when it is dropped or released."""

    # Empty, so that a plain wrapper can become one of these. The base has a __dict__.
    __slots__ = ()

    # The engine sets these. The loan keeps the block from returning.
    _loan: Handle
    _lent_bytes: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Only a pool makes these, but ``type(buffer)(...)`` should still give a buffer."""
        return cl.Buffer(*args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._lent_bytes

    def get_info(self, param: Any, /) -> object:
        return self._lent_bytes if param == cl.mem_info.SIZE else super().get_info(param)

    def release(self) -> None:
        # The loan outlives the driver call, so the block cannot be evicted in between.
        if (loan := self.__dict__.pop("_loan", None)) is not None and not is_forked():
            super().release()
        del loan

    def get_sub_region(self, origin: int, size: int, flags: int = 0) -> cl.Buffer:
        return self._sub_region(origin, size, flags, flags)

    def _sub_region(self, origin: int, size: int, flags: int, shown_flags: int) -> cl.Buffer:
        loan, origin, size = loan_of(self, "This lent buffer"), index(origin), index(size)
        if not 0 <= origin <= origin + size <= self._lent_bytes:
            raise RegionError(
                f"A sub-region of {size} bytes at {origin} leaves the buffer of {self._lent_bytes}."
            )
        cut = partial(super().get_sub_region, origin, size, flags)
        return lent_region(type(self), loan, cut, size, shown_flags)

    def __getitem__(self, span: slice, /) -> cl.Buffer:
        start, stop, step = span.indices(self._lent_bytes) if isinstance(span, slice) else (0, 0, 0)
        if step != 1 or stop <= start:
            raise RegionError(f"A buffer takes a non-empty slice with no step, not {span!r}.")
        return self.get_sub_region(start, stop - start)


def loan_of(buffer: LentBuffer, subject: str) -> Handle:
    try:
        return buffer._loan
    except AttributeError:
        raise ReleasedError(f"{subject} was released. Use it before release().") from None
