"""Turns what a user passes to ``build`` into all that the compiler is given."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ArgumentError
from .headers import Headers, has_includes, located, working_directory
from .textfile import read_text, tidy
from .tree import UNNAMED, copy_of

# An unquoted folder runs up to the next option, so that it may hold spaces.
_INCLUDE_OPTION = re.compile(r"""(?<!\S)-I\s*(?:"([^"]*)"|'([^']*)'|(.+?)(?=\s+-\w|\s*$))""")
_CODE = re.compile(r"[;{\n]|^\s*(?:#|//|/\*)")
_FILE_NAME = re.compile(r"\.\w{1,6}$|^[\w.~:/\\-]*[/\\][\w.-]*$")


class Source(NamedTuple):
    """A program as it was when it was read. Equal ones compile alike."""

    text: str
    options: str
    # Those of PYOPENCL_BUILD_OPTIONS, which come last.
    late_options: str
    # What goes into the tree, and the folders to search there.
    files: tuple[tuple[Path, str], ...] = ()
    folders: tuple[Path, ...] = ()


def load_source(source: str | os.PathLike[str], given_options: Any) -> Source:
    """A ``str`` is OpenCL C itself, and a path names its file."""
    options = _joined(given_options)
    late = " ".join(os.environ.get("PYOPENCL_BUILD_OPTIONS", "").split())
    if isinstance(source, str):
        text = _checked(tidy(source))
        if not has_includes(text):
            return Source(text, _without_spaced_folders(options), late)
        main = working_directory() / UNNAMED
    elif isinstance(source, os.PathLike):
        given = Path(os.fsdecode(source))
        text, main = read_text(given), located(given)
        if not text.strip():
            raise ArgumentError(f"'{given}' is empty. Save the kernel's source in it.")
    else:
        raise ArgumentError(
            f"build(): the source is of type {type(source).__name__}. "
            "Pass OpenCL C as a str, or its file as a pathlib.Path."
        )
    named = [*_INCLUDE_OPTION.finditer(options), *_INCLUDE_OPTION.finditer(late)]
    folders = [Path(os.path.realpath(_folder(option))) for option in named]
    headers = Headers(main, text, folders, f"{options} {late}")
    if headers.macros:
        folders.append(main.parent)
        options += "" if " " in str(main.parent) else f" -I {main.parent}"
    options = _without_spaced_folders(options)
    files = tuple(sorted(headers.files.items()))
    return Source(f'#include "{copy_of(main)}"\n', options, late, files, tuple(folders))


def _joined(options: Any) -> str:
    try:
        given = [options] if isinstance(options, str) else list(options or ())
        words = [os.fspath(word).encode().decode() for word in given]
    except (AttributeError, TypeError, ValueError):
        raise ArgumentError(
            f"build(): options must be strings, such as ['-D', 'N=4'], not {options!r}."
        ) from None
    # An item of its own after -I is one folder, whatever it looks like.
    return " ".join(
        f'"{word}"' if before == "-I" and " " in word and word[0] not in "\"'" else word
        for before, word in zip(["", *words], words, strict=False)
    )


def _without_spaced_folders(options: str) -> str:
    """Drivers split or refuse them. Their copies in the tree have no spaces."""
    return _INCLUDE_OPTION.sub(lambda m: "" if " " in _folder(m) else m[0], options).strip()


def _folder(option: re.Match[str]) -> str:
    return option[1] or option[2] or option[3] or "."


def _checked(text: str) -> str:
    name = text.strip()
    if not name:
        raise ArgumentError("build(): the source is empty. Pass OpenCL C, or a pathlib.Path.")
    if not _CODE.search(name) and (_FILE_NAME.search(name) or os.path.exists(name)):
        raise ArgumentError(
            f"build(): {name!r} looks like a file name, but a str is taken as OpenCL C. "
            f"Pass pathlib.Path({name!r})."
        )
    if "\0" in text:
        raise ArgumentError(
            "build(): the source holds NUL characters, as when UTF-16 is read as another "
            "encoding. Pass the file as a pathlib.Path."
        )
    # A file read with surrogateescape leaves characters that can't be encoded for the driver.
    return text.encode("utf-8", "replace").decode("utf-8")
