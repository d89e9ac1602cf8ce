"""Finds every file that a source may include. Which of them it does is the compiler's business."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import ArgumentError
from .textfile import read_text
from .tree import copy_of

_GAP = r"(?:[^\S\n]|\\\n|/\*(?:[^*]|\*(?!/))*\*/)*"
# It ends in a name in quotes, one in angle brackets, or the start of a macro.
_INCLUDE = re.compile(
    rf"(?m)(?P<start>(?:(?:^|\*/)[^\S\n]*#{_GAP}|__has_)include(?P<next>_next)?\b{_GAP}(?:\({_GAP})?)"
    r'(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>|\w)'
)
_MAY_NAME = re.compile(r"(?:#\s*(?:define|include)|__has_include)((?:\\\n|.)*)")
_WORDS = (r'"([^"\n]+)"', r"[./]*\w[\w./-]*")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cl", ".clh", ".inc", ".inl", ".def")
_LARGEST_GUESS = 16 << 20


def located(path: Path) -> Path:
    """Resolve the folder alone: the headers of a link are looked for beside the link."""
    return Path(os.path.realpath(path.parent), path.name)


class Headers:
    """`files` has the text of the main file and of all that it may include, for the tree."""

    def __init__(self, main: Path, text: str, folders: Sequence[Path], options: str) -> None:
        self.files: dict[Path, str] = {}
        self.has_macro_names = False
        self._folders, self._cwd = folders, Path.cwd()
        # Each file that is yet to be read, with the folders of its includers, nearest first.
        self._found: list[tuple[Path, list[Path]]] = [(main, [])]
        while self._found:
            path, above = self._found.pop(0)
            if path not in self.files:
                self._add(path, text if path == main else _read(path), [path.parent, *above])
            if self.has_macro_names and not self._found:
                self._found = [(path, []) for path in {*self._guess(options)} - self.files.keys()]

    def _add(self, path: Path, text: str, nearby: list[Path]) -> None:
        self.files[path] = _INCLUDE.sub(lambda include: self._follow(include, nearby), text)

    def _follow(self, include: re.Match[str], nearby: list[Path]) -> str:
        """Note all files of this name, and respell it unless the compiler will find the copy."""
        name = include["quoted"] or include["angled"]
        if name is None:
            self.has_macro_names = True
            return include[0]
        nearby = nearby if include["quoted"] else []
        folders = (*nearby[:1], *self._folders, *nearby[1:], self._cwd)
        paths = [folder / name.replace("\\", "/") for folder in folders]
        found = [located(path) for path in paths if os.path.isfile(path)]
        self._found += [(path, nearby) for path in found]
        # Some compilers try the real working directory before any -I folder.
        searched = [*nearby[:1], *(folder for folder in self._folders if folder != self._cwd)]
        if not found or include["next"]:
            return include[0]
        copy = copy_of(found[0])
        is_plain = any(copy == f"{copy_of(folder)}/{name}" for folder in searched)
        return include[0] if is_plain else f'{include["start"]}"{copy}"'

    def _guess(self, options: str) -> Iterator[Path]:
        """Yield what a macro could name: any word of one, or a header in a folder that is one."""
        text = "\n".join([options, *_MAY_NAME.findall("\n".join(self.files.values()))])
        words = {".", *(word for pattern in _WORDS for word in re.findall(pattern, text))}
        folders = {self._cwd, *self._folders, *(path.parent for path in self.files)}
        for named in filter(os.path.exists, {os.path.join(a, b) for a in folders for b in words}):
            paths = [Path(named)]
            with contextlib.suppress(OSError):
                paths = [path for path in paths[0].iterdir() if path.suffix in _HEADER_SUFFIXES]
            for path in filter(os.path.isfile, paths):
                if path.stat().st_size <= _LARGEST_GUESS:
                    yield located(path)


def _read(header: Path) -> str:
    try:
        return read_text(header)
    except ArgumentError as error:
        # Not raised: it counts only if the compiler gets to this header.
        return f"#error {str(error)!a}"
