"""Compares the fields of a structured dtype with those of a struct that have the same names."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..layout import dtype_name, element_of
from .datatypes import DataType, Dtype


class Field(NamedTuple):
    # As C would name it, such as "corners[0].x". Empty for the struct itself.
    path: str
    # In bytes from the start of the outermost struct.
    offset: int
    dtype: Dtype

    def difference_from(self, offset: int, theirs: DataType) -> str | None:
        """`theirs` has the size of the struct's field, and its element even if it is an array."""
        if (
            offset == self.offset
            and self._has_size_of(theirs)
            and _is_made_of(self.dtype.base, theirs)
        ):
            return None
        kind = theirs if theirs.element is None else f"{theirs.size} bytes of {theirs.element}"
        return (
            f"whose field {self.path!r} is {dtype_name(self.dtype)} at byte {self.offset}, while "
            f"the struct's is {kind} at byte {offset}"
        )

    def _has_size_of(self, theirs: DataType) -> bool:
        size = self.dtype.itemsize
        # A dtype may leave out the padding at the end of a struct, or of a vector of three.
        if self.dtype.names and theirs.element is None:
            return size <= theirs.size
        return size == theirs.size or (theirs.lanes == 3 and 4 * size == 3 * theirs.size)

    def members(self, words: set[str]) -> list[Field]:
        """Return the fields of its dtype whose names, or titles, are among a source's `words`."""
        prefix = f"{self.path}{'[0]' * self.dtype.ndim}." if self.path else ""
        return [
            Field(prefix + name, self.offset + place[1], place[0])
            for name, place in dict(self.dtype.base.fields or ()).items()
            if name in words
        ]


def _is_made_of(dtype: Dtype, theirs: DataType) -> bool:
    if dtype.names:
        return all(_is_made_of(dtype[name].base, theirs) for name in dtype.names)
    # Bare bytes are padding, or the user's own business.
    if theirs.element is None or dtype.kind == "V":
        return True
    same = {"b": "u1", "S": "u1", "U": "u4", "m": "i8", "M": "i8", "c": f"f{dtype.itemsize // 2}"}
    return theirs.has_element(element_of(np.dtype(same.get(dtype.kind, dtype))))
