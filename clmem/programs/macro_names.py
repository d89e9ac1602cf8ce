"""Finds the files that an include could name through a macro, without expanding any.

Whatever the macro expands to is put together from the words of the definitions that it leads to.
So no other file is read, and no other folder is entered.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

_DEFINITION = re.compile(r"#[ \t]*define\s+(\w+)(.*)")
_DEFINING_OPTION = re.compile(r"-D\s*(\w+)(.*?)(?=\s-|$)")
_WORD = re.compile(r"\w+")
_LARGEST_HEADER = 16 << 20
# These bound the search for names that are pasted together, and so keep its time linear.
_LONGEST_NAME = 255
_MOST_NESTED_PASTES = 16


def candidates(uses: str, code: str, options: str, folders: set[Path]) -> Iterator[Path]:
    """`uses` has the operands of the includes, and `code` all that may define their macros."""
    bodies = defaultdict(list)
    for name, body in (*_DEFINITION.findall(code), *_DEFINING_OPTION.findall(options)):
        bodies[name].append(body)
    uses = " ".join(_follow(uses, bodies))
    words = set(_WORD.findall(uses))
    starts = {above for folder in folders for above in folder.parents[: uses.count("..")]}
    starts |= set(map(Path, re.findall(r"""["<(=\s](/|\w:[/\\])\w""", uses)))
    return _walk(folders | starts, words, set())


def _follow(uses: str, bodies: dict[str, list[str]]) -> list[str]:
    """Return `uses` and the bodies that it leads to, which are taken out of `bodies`."""
    reached, done, words = [uses], 0, set[str]()
    for _ in range(_MOST_NESTED_PASTES):
        while done < len(reached):
            for word in _WORD.findall(reached[done]):
                words.add(word)
                reached += bodies.pop(word, ())
            done += 1
        for name in [name for name in bodies if _is_spelled(name, words)]:
            reached += bodies.pop(name)
        if done == len(reached):
            break
    return reached


def _is_spelled(name: str, words: set[str]) -> bool:
    """Return whether the name is made of these words, and of punctuation."""
    if len(name) > _LONGEST_NAME:
        return False
    # The lengths of the name's beginnings that are.
    starts = [0]
    for end in range(1, len(name) + 1):
        is_punctuation = starts[-1] == end - 1 and not _WORD.match(name[end - 1])
        if is_punctuation or any(name[start:end] in words for start in reversed(starts)):
            starts.append(end)
    return starts[-1] == len(name)


def _walk(paths: Iterable[Path], words: set[str], seen: set[str]) -> Iterator[Path]:
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= _LARGEST_HEADER:
                yield path
            elif (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                names = (name for name in os.listdir(path) if _is_spelled(name, words))
                yield from _walk((path / name for name in names), words, seen)
