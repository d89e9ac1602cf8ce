"""Turns the bytes of a kernel file or a trace into text."""

from __future__ import annotations

from charset_normalizer import from_bytes

# What counts in these files is ASCII, so Latin-1 does for any other code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
# With no byte order mark. In these, each ASCII character has a zero byte.
_UNMARKED = ["utf_16_le", "utf_16_be"]


def encoding_of(data: bytes) -> str:
    may_be_unmarked = b"\0" in data
    match = from_bytes(
        data,
        cp_isolation=_ENCODINGS + _UNMARKED if may_be_unmarked else _ENCODINGS,
        # Otherwise the first that decodes it all is right, and how the text looks would mislead:
        # a few symbols make UTF-8 pass for a code page.
        steps=1,
        chunk_size=512 if may_be_unmarked else 1,
        # Code is not prose: none is too odd, and it is in no language.
        threshold=100,
        language_threshold=1,
        preemptive_behaviour=False,
    ).best()
    assert match is not None, "Any bytes are Latin-1."
    return match.encoding


def without_marks(text: str) -> str:
    """Drop byte order marks, which files that were joined together have in the middle too."""
    return text.replace("\ufeff", "").replace("\xef\xbb\xbf", "")
