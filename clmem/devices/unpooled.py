"""The driver's own buffers, for what must not go through a pool even under `install`."""

from __future__ import annotations

from typing import Any

import pyopencl as cl


def driver_buffer(*args: Any, **kwargs: Any) -> cl.Buffer:
    """It takes the arguments of ``pyopencl.Buffer``."""
    buffer = cl.Buffer.__new__(cl.Buffer)
    cl.Buffer.__init__(buffer, *args, **kwargs)
    return buffer


class TrialQueue(cl.CommandQueue):
    """A queue on which clmem tries a device out. A program's timeline leaves it out."""
