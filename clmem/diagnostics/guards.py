"""Guard bands: what they hold, and what damage to them means. Nothing here calls OpenCL."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine import Command, Handle, size_class
from ..layout import SCALAR_DTYPES, dtype_name, element_of
from ..sizes import round_up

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
    # An image has no guards.
    is_image: bool = False
    # False while the guards move, or if Ctrl-C cut that short, which must not pass for damage.
    is_painted: bool = False
    # How often the guards were found damaged.
    reports: int = 0
    # The buffer that was borrowed, which may outlive its loans.
    lender: weakref.ref[Handle] | None = None

    def begin_painting(self) -> bool:
        """Return whether the guards were whole until now."""
        was_painted, self.is_painted = self.is_painted, False
        return was_painted

    def end_painting(self) -> None:
        self.is_painted = True

    def note_damage(self) -> None:
        self.reports += 1

    def note_lender(self, buffer: Handle) -> None:
        self.lender = weakref.ref(buffer)

    def inherit_site(self, earlier: Notes) -> None:
        self.site = earlier.site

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


@dataclass(frozen=True, eq=False)
class Inspection:
    """A block's guards as read back, with what is needed to name any damage."""

    owner: weakref.ref[Handle]
    # The block may have another owner by the time that the guards arrive.
    notes: Notes
    # `notes.reports` when they were asked for.
    reports: int
    subject: str
    # Where the argument starts within the contents, if it is a view.
    position: int
    nbytes: int
    before: NDArray[np.uint8]
    after: NDArray[np.uint8]
    commands: list[Command]
    # What a driver's buffer has beyond its block's capacity.
    padding: int

    def is_stale(self) -> bool:
        """Guards that were read before the last report still show the damage that led to it."""
        return self.reports != self.notes.reports

    def damage(self) -> str | None:
        end = len(self.before) + self.nbytes
        past = np.flatnonzero(self.after != self.notes.guard(end, end + len(self.after)))
        if past.size and not self._is_whole_buffer_copy(int(past[-1]) + 1):
            return self._message(self.nbytes + int(past[0]), "past the end")
        early = np.flatnonzero(self.before != self.notes.guard(0, len(self.before)))
        if early.size:
            return self._message(int(early[-1]) - len(self.before), "before the start")
        return None

    def _is_whole_buffer_copy(self, length: int) -> bool:
        """With no byte_count, pyopencl copies another lent buffer's guard, to its very end."""
        if self.notes.dtype is not None or length < self.padding - 3:
            return False
        # The last bytes of two guards may be equal.
        stop = round_up(self.nbytes + length, 4)
        capacity = stop - self.padding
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
            advice += " Outside install(), give enqueue_copy a byte_count."
        else:
            where = f"at element offset {(offset - self.position) // dtype.itemsize}"
            if self.position:
                where += f" of a view that starts at element {self.position // dtype.itemsize}"
            count = self.nbytes // dtype.itemsize
            where += f", {side} of the buffer's {count} elements of {dtype_name(dtype)}"
        return (
            f"{self.subject} was written {where}.\nIt was allocated at {self.notes.site}. {advice}"
        )
