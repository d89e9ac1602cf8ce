"""Turns what a user passes to ``build`` into the text that the compiler gets."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import ArgumentError
from .includes import paste_includes
from .textfile import read_text, tidy

# An unquoted folder runs up to the next option, so that it may hold spaces.
_INCLUDE_OPTION = re.compile(r"""(?<!\S)-I\s*(?:"([^"]*)"|'([^']*)'|(.+?)(?=\s+-\w|\s*$))""")
_CODE = re.compile(r"[;{\n]|^\s*(?:#|//|/\*)")
_FILE_NAME = re.compile(r"\.\w{1,6}$|^[\w.~:/\\-]*[/\\][\w.-]*$")
_LINE_MARK = re.compile(r'#line (\d+) "(.*)"')
# What NVIDIA's compiler and Oclgrind call the text that they were given.
_RAW_PLACE = re.compile(r"^(?:<kernel>|input\.cl):(\d+)", re.MULTILINE)


def load_source(source: str | os.PathLike[str], options: Sequence[str] = ()) -> str:
    """OpenCL C with its headers pasted in, so that an edit to any of them changes the result.

    A ``str`` is the source itself; a path names its file. ``options`` are read for ``-I``.
    """
    if isinstance(source, str):
        text, path = _checked(tidy(source)), None
        if "include" not in text and "once" not in text:
            return text
    elif isinstance(source, os.PathLike):
        given = Path(os.fsdecode(source))
        text, path = read_text(given), given.absolute()
        if not text.strip():
            raise ArgumentError(f"'{given}' is empty. Save the kernel's source in it.")
    else:
        raise ArgumentError(
            f"build(): the source is of type {type(source).__name__}. "
            "Pass OpenCL C as a str, or its file as a pathlib.Path."
        )
    folders = [Path(_folder(match)) for match in _INCLUDE_OPTION.finditer(_joined(options))]
    return paste_includes(text, path, folders)


def compiler_options(options: Sequence[str]) -> list[str]:
    """``options`` without the ``-I`` folders that have spaces, which drivers split or refuse.

    ``load_source`` has pasted their headers already.
    """

    def keep(match: re.Match[str]) -> str:
        return "" if " " in _folder(match) else match[0]

    kept = _INCLUDE_OPTION.sub(keep, _joined(options)).strip()
    # pyopencl joins the list with spaces, so one item does as well as many.
    return [kept] if kept else []


def own_folder(source: object, text: str) -> list[str]:
    """An option that lets the compiler find a header beside the file that a macro names."""
    if isinstance(source, os.PathLike) and re.search(r"#\s*include\s+\w", text):
        return ["-I", str(Path(os.fsdecode(source)).absolute().parent)]
    return []


def locate_messages(log: str, text: str) -> str:
    """A build log with real files and lines, also from compilers that ignore ``#line``.

    ``text`` is what ``load_source`` returned.
    """
    lines = text.split("\n")

    def locate(place: re.Match[str]) -> str:
        above = lines[: max(int(place[1]) - 1, 0)]
        for distance, line in enumerate(reversed(above)):
            if mark := _LINE_MARK.fullmatch(line):
                name = re.sub(r"\\(.)", r"\1", mark[2])
                return f"{name}:{int(mark[1]) + distance}"
        return place[0]

    return _RAW_PLACE.sub(locate, log)


def _joined(options: Sequence[str]) -> str:
    if isinstance(options, str):
        return options
    # An item of its own after -I is one folder, whatever it looks like.
    return " ".join(
        f'"{word}"' if before == "-I" and " " in word and word[0] not in "\"'" else word
        for before, word in zip(["", *options], options, strict=False)
    )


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
