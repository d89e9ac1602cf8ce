"""A temporary tree of source files, in which each has its real path below one root.

Compilers read only UTF-8, and some take no ``-I`` folder with a space in it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from ..errors import BuildError

# Stands for the root in a text or an option, until there is one.
ROOT = "\0root"
# The file of a source that came as a str. It lies in the working directory.
UNNAMED = "<source>"
_AWKWARD = re.compile(r"[^\w/.+,=@~()-]")


def copy_of(path: Path) -> str:
    """Return where a file or folder is in the tree."""
    name = _AWKWARD.sub(lambda match: quote(os.fsencode(match[0])), path.as_posix())
    return f"{ROOT}/{name.lstrip('/')}"


def with_real_paths(log: str, root: str, main: str) -> str:
    def real_path(match: re.Match[str]) -> str:
        path = Path("/", unquote(match[1]))
        return UNNAMED if path.name == UNNAMED else str(path)

    # What the compiler was given is one line, which includes the main file.
    log = re.sub(r"(?m)^In file included from [^/\\\n]*:1:\n", "", log)
    log = re.sub(
        r"(?m)(?:^[^/\\\s:]+|(?<!\S)\S*/tempfile_\w+\.cl):1:\d+:", lambda _: f"{main} (end):", log
    )
    return re.sub(rf"""{re.escape(root)}/([^\s:"']*)""", real_path, log)


@contextlib.contextmanager
def written(files: Iterable[tuple[Path, str]], digest: str) -> Iterator[str]:
    """Write the tree, and give its root, whose name tells a driver's cache what is in it."""
    with contextlib.ExitStack() as removal:
        try:
            root = _new_folder(digest)
            removal.callback(shutil.rmtree, root, ignore_errors=True)
            copies: dict[tuple[str, str], Path] = {}
            for path, text in files:
                copy = Path(copy_of(path).replace(ROOT, root))
                copy.parent.mkdir(parents=True, exist_ok=True)
                # For #pragma once, a file with two names must stay one file.
                if (first := copies.setdefault((os.path.realpath(path), text), copy)) != copy:
                    os.link(first, copy)
                else:
                    copy.write_bytes(f"{text.replace(ROOT, root)}\n\n".encode())
        except OSError as error:
            raise BuildError(
                f"The sources can't be copied for the compiler ({error}). "
                "Set TMPDIR to a folder that can be written."
            ) from None
        yield root


def _new_folder(digest: str) -> str:
    # Not a random name, with which no driver's cache would ever find the program.
    for number in itertools.count():
        folder = Path(tempfile.gettempdir(), f"clmem-{digest}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(0o700)
            break
    return folder.as_posix()
