"""Finds the files that an include could name through a macro, without expanding any.

Whatever the macro expands to is put together from the words of the definitions that it leads to.
So no other file is read, and no other folder is entered.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_DEFINITION = re.compile(r"#[ \t]*define\s+(\w+)(.*)")
_DEFINING_OPTION = re.compile(r"-D\s*(\w+)(.*?)(?=\s-|$)")
_WORD = re.compile(r"\w+")
_LARGEST_HEADER = 16 << 20


def candidates(uses: str, code: str, options: str, folders: set[Path]) -> Iterator[Path]:
    """`uses` has the operands of the includes, and `code` all that may define their macros."""
    definitions = {*_DEFINITION.findall(code), *_DEFINING_OPTION.findall(options)}
    while True:
        spelled = re.compile(rf"(?:\W|{'|'.join(set(_WORD.findall(uses)))})+")
        reached = {(name, body) for name, body in definitions if spelled.fullmatch(name)}
        if not reached:
            break
        definitions -= reached
        uses += "".join(f" {body}" for _, body in reached)
    starts = {above for folder in folders for above in folder.parents[: uses.count("..")]}
    starts |= set(map(Path, re.findall(r"""["<(=\s](/|\w:[/\\])\w""", uses)))
    return _walk(folders | starts, spelled, set())


def _walk(paths: Iterable[Path], spelled: re.Pattern[str], seen: set[str]) -> Iterator[Path]:
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= _LARGEST_HEADER:
                yield path
            elif (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                names = filter(spelled.fullmatch, os.listdir(path))
                yield from _walk((path / name for name in names), spelled, seen)
