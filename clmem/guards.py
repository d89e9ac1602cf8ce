"""Guard bands: what they hold, and what damage to them means. Nothing here calls OpenCL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .layout import SCALAR_DTYPES, dtype_name, element_of

if TYPE_CHECKING:
    from .timeline import Command

LEAST_GUARD = 256
# NaN as any float, and -1 as any signed integer.
POISON = b"\xff"

# The high bytes of a signalling NaN. Arithmetic changes one, so `y[n] += 1` shows as damage.
_SIGNALLING = {2: b"\x7d", 4: b"\xa5\x7f", 8: b"\xf4\x7f"}
_LENT_DTYPE = np.dtype(np.float32)


@dataclass
class Notes:
    """What check mode knows about a block's owner."""

    site: str
    # None for a lent buffer.
    dtype: np.dtype[Any] | None
    # Differs between buffers, so that `y[n] = x[n]` shows as damage too.
    serial: int
    # False if Ctrl-C cut the painting short, which must not pass for damage.
    is_painted: bool = False
    # While this is still the block's last writer, only check mode has written to it.
    is_fresh: bool = True
    fresh_writer: Command | None = None

    def guard(self, start: int, stop: int) -> NDArray[np.uint8]:
        """Return the guard's bytes between two offsets of the driver's buffer."""
        return _pattern(self.dtype, 0x81 + self.serial % 0x7D, start, stop)


def _pattern(dtype: np.dtype[Any] | None, byte: int, start: int, stop: int) -> NDArray[np.uint8]:
    dtype = _LENT_DTYPE if dtype is None else dtype
    scalar = SCALAR_DTYPES.get(element_of(dtype) or "", dtype)
    width = {"f": scalar.itemsize, "c": scalar.itemsize // 2}.get(scalar.kind, 0)
    word = np.frombuffer(_SIGNALLING.get(width, b"").rjust(width or 1, bytes([byte])), np.uint8)
    skip = start % len(word)
    return np.tile(word, (stop - start) // len(word) + 2)[skip : skip + stop - start]


@dataclass
class Inspection:
    """A block's guards as read back, with what is needed to name any damage."""

    notes: Notes
    subject: str
    # Where the contents lie in the driver's buffer, and where the argument does within them.
    start: int
    nbytes: int
    position: int
    before: NDArray[np.uint8]
    after: NDArray[np.uint8]
    commands: list[Command]

    def damage(self) -> str | None:
        end = self.start + self.nbytes
        past = np.flatnonzero(self.after != self.notes.guard(end, end + len(self.after)))
        if past.size and not self._is_whole_buffer_copy():
            return self._message(self.nbytes + int(past[0]), "past the end")
        early = np.flatnonzero(self.before != self.notes.guard(0, self.start))
        if early.size:
            return self._message(int(early[-1]) - self.start, "before the start")
        return None

    def _is_whole_buffer_copy(self) -> bool:
        # With no byte_count, pyopencl copies the whole driver buffer, and so the source's guard.
        found = self.after[:LEAST_GUARD]
        if self.notes.dtype is not None or len(found) < LEAST_GUARD:
            return False
        byte = int(found[-self.nbytes % 4])
        return np.array_equal(found, _pattern(None, byte, self.nbytes, self.nbytes + len(found)))

    def _message(self, offset: int, side: str) -> str:
        dtype = self.notes.dtype
        if dtype is None:
            where = f"at byte offset {offset}, {side} of its {self.nbytes} bytes"
        else:
            where = (
                f"at element offset {(offset - self.position) // dtype.itemsize}, {side} of the "
                f"buffer's {self.nbytes // dtype.itemsize} elements of {dtype_name(dtype)}"
            )
        return (
            f"{self.subject} was written {where}.\nIt was allocated at {self.notes.site}. "
            "Compare the global size with the buffer's size, and check the kernel's indices."
        )
