"""Compares the fields of a structured dtype with those of a struct that have the same names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..layout import dtype_name, element_of
from .datatypes import DataType, Dtype


class Field(NamedTuple):
    # As C would name it, such as "corners[0].x".
    path: str
    # In bytes from the start of the outermost struct.
    offset: int
    dtype: Dtype

    def difference_from(self, offset: int, theirs: DataType) -> str | None:
        """`theirs` has the size of the struct's field, and its element even if it is an array."""
        if offset == self.offset and self._has_size_of(theirs) and self._has_element_of(theirs):
            return None
        kind = theirs if theirs.element is None else f"{theirs.size} bytes of {theirs.element}"
        return (
            f"whose field {self.path!r} is {dtype_name(self.dtype)} at byte {self.offset}, while "
            f"the struct's is {kind} at byte {offset}"
        )

    def _has_size_of(self, theirs: DataType) -> bool:
        size = self.dtype.itemsize
        # A dtype may leave out the padding at the end of a struct, or of a vector of three.
        if _is_record(self.dtype) and theirs.element is None:
            return size <= theirs.size
        return size == theirs.size or (theirs.lanes == 3 and 4 * size == 3 * theirs.size)

    def _has_element_of(self, theirs: DataType) -> bool:
        base = self.dtype.base
        if theirs.element is None or not (base.kind in "biufc" or element_of(base)):
            return True
        scalar = {"b": "u1", "c": f"f{base.itemsize // 2}"}.get(base.kind, base)
        return theirs.has_element(element_of(np.dtype(scalar)))


def fields_of(dtype: Dtype, words: set[str], prefix: str = "", start: int = 0) -> Iterator[Field]:
    """Yield the fields, nested ones too, whose names are among a source's `words`."""
    for name in filter(words.__contains__, dtype.names or ()):
        assert dtype.fields is not None
        field, offset = dtype.fields[name][:2]
        yield Field(prefix + name, start + offset, field)
        if _is_record(field.base):
            inner = f"{prefix}{name}{'[0]' * field.ndim}."
            yield from fields_of(field.base, words, inner, start + offset)


def words_in(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def _is_record(dtype: Dtype) -> bool:
    return dtype.names is not None and element_of(dtype) is None
