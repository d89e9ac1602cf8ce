"""Reads source files in the encodings and line endings that editors save."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

from ..errors import ArgumentError
from .directives import plain_spaces

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# CR CR LF is what a second conversion to Windows line endings leaves.
_LINE_END = re.compile(r"\r\r\n|\r\n?")


def read_text(path: Path) -> str:
    """The file's text, tidied. Raises ArgumentError if it is missing or not text."""
    if os.path.isdir(path):
        raise ArgumentError(f"'{path}' is a folder. Name the kernel file inside it.")
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        where = "" if path.is_absolute() else f" in {Path.cwd()}"
        raise ArgumentError(f"There is no file '{path}'{where}. Check the path.") from None
    except OSError as error:
        raise ArgumentError(f"Can't read '{path}': {error.strerror}.") from None
    except ValueError:
        raise ArgumentError(f"{str(path)!r} is not a valid path.") from None
    text = tidy(_decode(data))
    if _CONTROL.search(text):
        raise ArgumentError(
            f"'{path}' holds binary data, not OpenCL C. Name the source file, saved as plain text."
        )
    return text


def tidy(text: str) -> str:
    """Drops byte order marks and end-of-file padding, and makes line ends and spaces plain."""
    # Files that were joined together have marks in the middle too.
    text = text.replace("\ufeff", "").rstrip("\0\x1a")
    return plain_spaces(_LINE_END.sub("\n", text))


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    # Source code is mostly ASCII, which in UTF-16 puts a zero in every other byte.
    body = data.rstrip(b"\0")
    even, odd = body[0::2].count(0), body[1::2].count(0)
    if max(even, odd) * 10 > len(body):
        return data.decode("utf-16-be" if even > odd else "utf-16-le", "replace")
    data = data.replace(codecs.BOM_UTF8, b"")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        # Outside comments and strings the text is ASCII, so a wrong guess changes no code.
        return data.decode("cp1252", "replace")
