"""Pastes headers into a source, with ``#line`` marks that keep the compiler's messages true.

Compilers read only UTF-8, and some take no ``-I`` folder with a space in it. Conditions stay
the compiler's business: every header that exists is pasted, inside whatever ``#if`` surrounds it.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import ArgumentError, BuildError
from .directives import BRANCHES, OPENS, Directive, find_directives, include_guard
from .textfile import read_text

_HEADER = re.compile(r'"([^"]+)"|<([^>]+)>')
_MOST_HEADERS = 10_000
_DEEPEST = 100

# The guarded files that the compiler is sure to have read by now, each with its guard's macro.
_Seen = set[tuple[str, bytes]]


def paste_includes(text: str, path: Path | None, folders: Sequence[Path]) -> str:
    """``text`` with its headers. ``path`` is its file, if any; ``folders`` are those of ``-I``."""
    paster = _Paster(folders)
    paster.paste(text, path, set())
    return "".join(paster.parts)


class _Paster:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.parts: list[str] = []
        self._folders = folders
        self._open: list[Path | None] = []
        self._headers = 0

    def paste(self, text: str, path: Path | None, seen: _Seen) -> None:
        directives = find_directives(text)
        once = _once_macro(path) if any(map(_is_pragma_once, directives)) else None
        classic = include_guard(text, directives)
        guard = once or classic
        # Pasting a guarded header at every mention could take exponential space.
        if guard and (guard, _identity(path)) in seen:
            return
        # One more round is legal: a file may include itself as a template.
        if list(map(_identity, self._open)).count(_identity(path)) > 1:
            self._refuse(f"'{path}' includes itself without end. Add #pragma once to it.")
            return
        if guard:
            seen.add((guard, _identity(path)))
        if once:
            self.parts.append(f"#ifndef {once}\n")
        self._open.append(path)
        self.parts.append(_line_mark(1, path))
        # A guard is no branch: if it is closed, what it includes was included before.
        self._paste_body(text, path, directives[1:-1] if classic else directives, seen)
        self._open.pop()
        # The blank line ends a last line that has no newline, or a stray backslash.
        self.parts.append("\n\n#endif\n" if once else "\n\n")

    def _paste_body(
        self, text: str, path: Path | None, directives: list[Directive], seen: _Seen
    ) -> None:
        # What a branch includes counts as seen only inside that branch.
        scopes = [seen]
        copied = 0
        for directive in directives:
            if directive.name in OPENS:
                scopes.append(set(scopes[-1]))
                continue
            if directive.name == "undef":
                # It may be a guard, undefined so that its header is read a second time.
                for scope in scopes:
                    scope -= {entry for entry in scope if entry[0] == directive.argument}
                continue
            if directive.name in (*BRANCHES, "endif") and len(scopes) > 1:
                scopes.pop()
                if directive.name != "endif":
                    scopes.append(set(scopes[-1]))
                # Marks in a skipped branch are skipped too, so each branch needs a new one.
                self.parts.append(text[copied : directive.end] + "\n")
            elif _is_pragma_once(directive):
                self.parts.append(f"{text[copied : directive.start]}#define {_once_macro(path)}\n")
            elif directive.name == "include" and (header := self._find(directive.argument)):
                self.parts.append(text[copied : directive.start])
                self._include(header, scopes[-1])
            else:
                continue
            self.parts.append(_line_mark(directive.next_line, path))
            copied = directive.end + 1
        self.parts.append(text[copied:])

    def _include(self, header: Path, seen: _Seen) -> None:
        self._headers += 1
        if self._headers > _MOST_HEADERS or len(self._open) > _DEEPEST:
            raise BuildError(f"The includes around '{header}' never end. Add #pragma once to it.")
        try:
            text = read_text(header)
        except ArgumentError as error:
            self._refuse(str(error))
        else:
            self.paste(text, header, seen)

    def _refuse(self, problem: str) -> None:
        # Not raised: it counts only if the compiler gets to this line.
        self.parts.append(f"#error {_string(problem)}\n")

    def _find(self, argument: str) -> Path | None:
        """The header's file. One that isn't found may be the compiler's, so it is left to it."""
        match = _HEADER.match(argument)
        if match is None:
            return None
        name = (match[1] or match[2]).replace("\\", "/")
        beside = [path.parent if path else Path() for path in reversed(self._open)]
        folders = [beside[0], *self._folders, *beside[1:]] if match[1] else self._folders
        found = (folder / name for folder in folders if os.path.isfile(folder / name))
        return next((path.absolute() for path in found), None)


def _is_pragma_once(directive: Directive) -> bool:
    return directive.name == "pragma" and directive.argument == "once"


def _identity(path: Path | None) -> bytes:
    return os.fsencode(path.resolve()) if path else b""


def _once_macro(path: Path | None) -> str:
    return f"CLMEM_ONCE_{hashlib.sha256(_identity(path)).hexdigest()[:16]}"


def _line_mark(line: int, path: Path | None) -> str:
    return f"#line {line} {_string(str(path) if path else '<source>')}\n"


def _string(text: str) -> str:
    """A C string literal. Escaping question marks keeps trigraphs out."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    return '"' + re.sub(r'["\\?]', r"\\\g<0>", printable) + '"'
