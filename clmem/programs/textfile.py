"""Reads source files in the encodings and line endings that editors save."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..errors import ArgumentError
from ..text import encoding_of, without_marks

# Each of these matches once it has begun, even with no end, so no text is scanned twice.
_COMMENT = r"/\*.*?(?:\*/|\Z)|//(?:\\\n|[^\n])*"
_LITERAL = r""""(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|include[ \t]*<[^<>\n]*>?"""
_CONTROL = r"[\x00-\x08\x0e-\x1a\x1c-\x1f]"
# Code that is copied from a web page has these.
_ODD_SPACE = r"[\xa0\u2000-\u200b\u202f\u3000]"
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
    text = tidy(data.decode(encoding_of(data), "replace"))
    if _blank_in_code(_CONTROL, text) != text:
        raise ArgumentError(
            f"'{path}' holds binary data, not OpenCL C. Name the source file, saved as plain text."
        )
    return text


def tidy(text: str) -> str:
    """Drops byte order marks and end-of-file padding, and makes line ends and spaces plain."""
    return _blank_in_code(_ODD_SPACE, _LINE_END.sub("\n", without_marks(text).rstrip("\0\x1a")))


def without_comments(text: str) -> str:
    """Return the text with as many spaces in place of each comment, so positions stay the same."""
    return re.sub(rf"(?s)({_LITERAL})|{_COMMENT}", lambda m: m[1] or " " * len(m[0]), text)


def _blank_in_code(pattern: str, text: str) -> str:
    if not re.search(pattern, text):
        return text
    return re.sub(rf"(?s)({_COMMENT}|{_LITERAL})|{pattern}", lambda match: match[1] or " ", text)
