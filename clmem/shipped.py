"""Finds the kernel files that come with clmem."""

from __future__ import annotations

from pathlib import Path

from .errors import ArgumentError


def kernel_path(name: str) -> Path:
    """The shipped kernel file ``name``, given with or without its ``.cl``."""
    package = Path(__file__).absolute().parent
    # A wheel holds the folder inside the package; a checkout keeps it at the top level.
    folder = package / "kernels"
    if not folder.is_dir():
        folder = package.parent / "kernels"
    for path in (folder / name, folder / f"{name}.cl"):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.name for path in folder.glob("*.cl"))) or "none"
    raise ArgumentError(f"clmem ships no kernel file {name!r}. It has: {shipped}.")
