"""Finds every file that a source may include. Which of them it does is the compiler's business."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import ArgumentError
from .macro_names import candidates
from .textfile import read_text
from .tree import UNNAMED, copy_of

_GAP = r"(?:[^\S\n]|\\\n|/\*(?:[^*]|\*(?!/))*\*/)*"
INCLUDE = re.compile(
    rf"(?m)(?P<start>(?:(?:^|\*/)[^\S\n]*(?:#|%:){_GAP}|(?P<test>__has_))"
    rf"(?:include|import)(?P<next>_next)?\b{_GAP}(?:\({_GAP})?)"
    r'(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>|(?=(?P<macro>\w(?:\\\n|.)*)))'
)


def located(path: Path) -> Path:
    """Resolve the folder alone: the headers of a link are looked for beside the link."""
    return Path(os.path.realpath(path.parent), path.name)


def working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # It has been deleted.
        return Path(os.devnull)


class Headers:
    """`files` has the text of the main file and of all that it may include, for the tree."""

    def __init__(self, main: Path, text: str, folders: Sequence[Path], options: str) -> None:
        self.files: dict[Path, str] = {}
        # The operands of the includes that name no file outright.
        self.macros = ""
        self._folders, self._cwd, self._is_file = folders, working_directory(), main.name != UNNAMED
        # Each file that is yet to be read, with the folders of its includers, nearest first.
        self._found: list[tuple[Path, list[Path]]] = [(main, [])]
        while self._found:
            path, above = self._found.pop(0)
            if path not in self.files:
                self._add(path, text if path == main else _read(path), [path.parent, *above])
            if self.macros and not self._found:
                code = "\n".join(self.files.values()).replace("\\\n", "")
                searched = {self._cwd, *folders, *(path.parent for path in self.files)}
                named = set(map(located, candidates(self.macros, code, options, searched)))
                self._found = [(path, [main.parent]) for path in sorted(named - self.files.keys())]

    def _add(self, path: Path, text: str, nearby: list[Path]) -> None:
        self.files[path] = INCLUDE.sub(lambda include: self._follow(include, nearby), text)

    def _follow(self, include: re.Match[str], nearby: list[Path]) -> str:
        """Note all files of this name, and respell it unless the compiler will find the copy."""
        name = include["quoted"] or include["angled"]
        if name is None:
            self.macros += f" {include['macro']}"
            return include[0]
        nearby = nearby if include["quoted"] else []
        usual = (*nearby[:1], *self._folders)
        paths = {at: at / name.replace("\\", "/") for at in (*usual, *nearby[1:], self._cwd)}
        found = {at: located(path) for at, path in paths.items() if os.path.isfile(path)}
        self._found += [(path, nearby) for path in found.values()]
        folder = next(iter(found), None)
        if folder is None or include["next"] or (include["test"] and folder not in usual):
            return include[0]
        copy = copy_of(found[folder])
        # Some compilers try the real working directory before any -I folder. A str is left to
        # them, as in pyopencl, unless that would give them a file in place of its copy.
        is_diverted = self._cwd in found and (self._is_file or folder == self._cwd)
        is_plain = folder in nearby[:1] or (folder in usual and not is_diverted)
        is_plain &= copy == f"{copy_of(folder)}/{name}"
        return include[0] if is_plain else f'{include["start"]}"{copy}"'


def _read(header: Path) -> str:
    try:
        return read_text(header)
    except ArgumentError as error:
        # Not raised: it counts only if the compiler gets to this header.
        return f"#error {str(error)!a}"
