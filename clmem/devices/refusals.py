"""Raises pyopencl's errors as clmem's, around the few calls that go through pyopencl."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pyopencl as cl

from ..engine import driver_error
from ..errors import Error


@contextlib.contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if isinstance(error, Error):
            raise
        raise driver_error(getattr(error, "code", None), str(error)) from error
