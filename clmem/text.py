"""Turns the bytes of a kernel file or a trace into text."""

from __future__ import annotations

from charset_normalizer import from_bytes

# What counts in these files is ASCII, so Latin-1 does for any other code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def encoding_of(start: bytes) -> str:
    """Return the encoding of a file that starts with these bytes, and may be cut or padded."""
    ends = (end for end in range(len(start) // 4 * 4, 0, -4) if start[end - 2 : end].isascii())
    matches = from_bytes(
        start[: next(ends, None)],
        cp_isolation=_ENCODINGS,
        # Code is not prose: none is too odd, and it is in no language.
        threshold=100,
        language_threshold=1,
        preemptive_behaviour=False,
    )
    return max(matches, key=lambda match: _likeness_to_code(str(match).rstrip("\0"))).encoding


def _likeness_to_code(text: str) -> tuple[bool, bool, int]:
    return "\0" not in text, "\n" in text, sum(map(str.isascii, text))


def without_marks(text: str) -> str:
    """Drop byte order marks, which files that were joined together have in the middle too."""
    return text.replace("\ufeff", "").replace("\xef\xbb\xbf", "")
