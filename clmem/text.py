"""Turns the bytes of a kernel file or a trace into text."""

from __future__ import annotations

from charset_normalizer import from_bytes

# What counts in these files is ASCII, so Latin-1 does for any other code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def encoding_of(start: bytes) -> str:
    """Return the encoding of a file that starts with these bytes, and may be cut or padded."""
    ends = range(len(start.rstrip(b"\0")) // 4 * 4, 0, -4)
    whole_characters = start[: next((end for end in ends if start[end - 1] < 0x80), 0)]
    matches = from_bytes(
        whole_characters,
        cp_isolation=_ENCODINGS,
        # Code is not prose: none is too odd, and it is in no language.
        threshold=100,
        language_threshold=1,
        preemptive_behaviour=False,
    )
    # Taken for UTF-16, code with Japanese comments can look like better text, but has no ASCII.
    return max(matches, key=lambda match: any(map(str.isascii, str(match)))).encoding


def without_marks(text: str) -> str:
    """Drop byte order marks, which files that were joined together have in the middle too."""
    return text.replace("\ufeff", "").replace("\xef\xbb\xbf", "")
