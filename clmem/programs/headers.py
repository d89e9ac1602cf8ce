"""Finds every file that a source may include. Which of them it does is the compiler's business."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from ..errors import ArgumentError
from .macro_names import candidates
from .textfile import read_text, without_comments
from .tree import UNNAMED, copy_of

# These are for code without its comments.
_GAP = r"(?:[^\S\n]|\\\n)*"
_INCLUDE = re.compile(
    rf"(?m)(?P<start>(?:^[^\S\n]*(?:#|%:){_GAP}|(?P<test>__has_))"
    rf"(?:include|import)(?P<next>_next)?\b{_GAP}(?:\({_GAP})?)"
    r'(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^<>\n]+)>|(?=\w))'
)
_REST_OF_LINE = re.compile(r"(?:\\\n|.)*")


def has_includes(text: str) -> bool:
    return bool(_INCLUDE.search(without_comments(text)))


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
        self.macros: list[str] = []
        self._folders, self._cwd, self._is_file = folders, working_directory(), main.name != UNNAMED
        # Each file that is yet to be read, with the folders of its includers, nearest first.
        self._found: deque[tuple[Path, list[Path]]] = deque([(main, [])])
        while self._found:
            path, above = self._found.popleft()
            if path not in self.files:
                self._add(path, text if path == main else _read(path), [path.parent, *above])
            if self.macros and not self._found:
                code = "\n".join(map(without_comments, self.files.values())).replace("\\\n", "")
                uses = " ".join(["", *self.macros])
                searched = {self._cwd, *folders, *(path.parent for path in self.files)}
                named = set(map(located, candidates(uses, code, options, searched)))
                self._found += [(path, [main.parent]) for path in sorted(named - self.files.keys())]

    def _add(self, path: Path, text: str, nearby: list[Path]) -> None:
        code, pieces, copied, line_end = without_comments(text), [], 0, 0
        for include in _INCLUDE.finditer(code):
            if name := include["quoted"] or include["angled"]:
                if copy := self._follow(include, name, nearby):
                    pieces += [text[copied : include.end("start")], f'"{copy}"']
                    copied = include.end()
            elif include.end() >= line_end and (rest := _REST_OF_LINE.match(code, include.end())):
                self.macros.append(rest[0])
                line_end = rest.end()
        self.files[path] = "".join([*pieces, text[copied:]])

    def _follow(self, include: re.Match[str], name: str, nearby: list[Path]) -> str | None:
        """Note all files of this name. Return the copy's path, unless the compiler will find it."""
        nearby = nearby if include["quoted"] else []
        usual = (*nearby[:1], *self._folders)
        paths = {at: at / name.replace("\\", "/") for at in (*usual, *nearby[1:], self._cwd)}
        found = {at: located(path) for at, path in paths.items() if os.path.isfile(path)}
        self._found += [(path, nearby) for path in found.values()]
        folder = next(iter(found), None)
        if folder is None or include["next"] or (include["test"] and folder not in usual):
            return None
        copy = copy_of(found[folder])
        # Some compilers try the real working directory before any -I folder. A str is left to
        # them, as in pyopencl, unless that would give them a file in place of its copy.
        is_diverted = self._cwd in found and (self._is_file or folder == self._cwd)
        is_plain = folder in nearby[:1] or (folder in usual and not is_diverted)
        is_plain &= copy == f"{copy_of(folder)}/{name}"
        return None if is_plain else copy


def _read(header: Path) -> str:
    try:
        return read_text(header)
    except ArgumentError as error:
        # Not raised: it counts only if the compiler gets to this header.
        return f"#error {str(error)!a}"
