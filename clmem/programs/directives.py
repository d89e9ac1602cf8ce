"""Scans OpenCL C just enough to tell directives and code from comments and literals."""

from __future__ import annotations

import re
from dataclasses import dataclass

_BLOCK = r"/\*[^*]*\*+(?:[^/*][^*]*\*+)*/"
_COMMENT = rf"{_BLOCK}|//(?:\\\n|[^\n])*"
_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
# Comments and literals are matched so that what looks like a directive inside them is skipped.
_TOKEN = re.compile(
    rf"^(?:[^\S\n]|{_BLOCK})*#(?P<body>(?:{_COMMENT}|{_LITERAL}|\\\n|[^\n])*)"
    rf"|{_COMMENT}|{_LITERAL}|\\\n(?:[^\S\n]*#)?",
    re.MULTILINE | re.DOTALL,
)
_COMMENT_OR_LITERAL = re.compile(rf"{_COMMENT}|({_LITERAL})", re.DOTALL)
_ODD_SPACE = re.compile(r"[\xa0\u2000-\u200b\u202f\u3000]")
_NAME_AND_REST = re.compile(r"\s*(\w*)(.*)", re.DOTALL)
_NOT_DEFINED = re.compile(r"ifndef (\w+)|if !\s*defined\s*\(?\s*(\w+)\s*\)?")

OPENS = ("if", "ifdef", "ifndef")
BRANCHES = ("else", "elif", "elifdef", "elifndef")


@dataclass(frozen=True)
class Directive:
    """``#name argument``. It spans ``start:end`` of the text, and ``next_line`` follows it."""

    name: str
    argument: str
    start: int
    end: int
    next_line: int


def find_directives(text: str) -> list[Directive]:
    found = []
    line, counted = 2, 0
    for token in _TOKEN.finditer(text):
        if token["body"] is None:
            continue
        line += text.count("\n", counted, token.end())
        counted = token.end()
        name, argument = _NAME_AND_REST.findall(_bare(token["body"]))[0]
        found.append(Directive(name, argument.strip(), token.start(), token.end(), line))
    return found


def include_guard(text: str, directives: list[Directive]) -> str | None:
    """The macro of the classic guard around the whole of ``text``, if it has one."""
    if len(directives) < 3:
        return None
    first, second, last = directives[0], directives[1], directives[-1]
    test = _NOT_DEFINED.fullmatch(f"{first.name} {first.argument}")
    if test is None or _bare(text[: first.start] + text[last.end :]).strip():
        return None
    macro = test[1] or test[2]
    if second.name != "define" or second.argument.split()[:1] != [macro]:
        return None
    depth = 0
    for directive in directives[:-1]:
        depth += (directive.name in OPENS) - (directive.name == "endif")
        if depth == 0 or (depth == 1 and directive.name in BRANCHES):
            return None
    return macro


def plain_spaces(text: str) -> str:
    """Replaces the no-break spaces of code copied from a web page, except in literals."""
    if not _ODD_SPACE.search(text):
        return text
    pattern = rf"({_COMMENT}|{_LITERAL})|{_ODD_SPACE.pattern}"
    return re.sub(pattern, lambda match: match[1] or " ", text, flags=re.DOTALL)


def _bare(text: str) -> str:
    """The text without its comments and line continuations."""
    return _COMMENT_OR_LITERAL.sub(lambda match: match[1] or " ", text.replace("\\\n", ""))
