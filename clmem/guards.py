"""Guard bands: what they hold, and what damage to them means. Nothing here calls OpenCL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .layout import SCALAR_DTYPES, dtype_name, element_of
from .sizes import round_up, size_class

if TYPE_CHECKING:
    from .blocks import Block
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
    repairs: int = 0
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


class Inspection:
    """A block's guards as read back, with what is needed to name any damage."""

    def __init__(
        self,
        block: Block,
        subject: str,
        before: NDArray[np.uint8],
        after: NDArray[np.uint8],
        commands: list[Command],
        padding: int,
    ) -> None:
        self.block = block
        # The block may have another owner by the time that the guards arrive.
        self.notes: Notes = block.notes
        self.start, self.nbytes, self.repairs = block.start, block.nbytes, self.notes.repairs
        # Where the argument starts within the contents, if it is a view.
        self.position = 0
        self.subject = subject
        self.before, self.after, self.commands = before, after, commands
        # What a driver's buffer has beyond its block's capacity.
        self._padding = padding

    def damage(self) -> str | None:
        end = self.start + self.nbytes
        past = np.flatnonzero(self.after != self.notes.guard(end, end + len(self.after)))
        if past.size and not self._is_whole_buffer_copy(int(past[-1]) + 1):
            return self._message(self.nbytes + int(past[0]), "past the end")
        early = np.flatnonzero(self.before != self.notes.guard(0, self.start))
        if early.size:
            return self._message(int(early[-1]) - self.start, "before the start")
        return None

    def _is_whole_buffer_copy(self, length: int) -> bool:
        """With no byte_count, pyopencl copies another lent buffer's guard, to its very end."""
        if self.notes.dtype is not None or length < self._padding - 3:
            return False
        # The last bytes of two guards may be equal.
        stop = round_up(self.nbytes + length, 4)
        capacity = stop - self._padding
        if stop < self.nbytes + len(self.after) and capacity != size_class(capacity):
            return False
        byte = int(self.after[-self.nbytes % 4])
        foreign = _pattern(None, byte, self.nbytes, self.nbytes + length)
        return np.array_equal(self.after[:length], foreign)

    def _message(self, offset: int, side: str) -> str:
        dtype = self.notes.dtype
        advice = "Compare the global size with the buffer's size, and check the kernel's indices."
        if dtype is None:
            where = f"at byte offset {offset}, {side} of its {self.nbytes} bytes"
            advice += " Give enqueue_copy a byte_count."
        else:
            where = f"at element offset {(offset - self.position) // dtype.itemsize}"
            if self.position:
                where += f" of a view that starts at element {self.position // dtype.itemsize}"
            count = self.nbytes // dtype.itemsize
            where += f", {side} of the buffer's {count} elements of {dtype_name(dtype)}"
        return (
            f"{self.subject} was written {where}.\nIt was allocated at {self.notes.site}. {advice}"
        )
