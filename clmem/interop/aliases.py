"""Makes the other ways to a lent buffer's memory hold its block: images and second wrappers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from ..engine import Handle, live_engines, loan_at, plain_flags, second_wrapper
from ..memory.lending import LentBuffer
from ..private import IMAGE_MAKER
from .patches import Patches
from .plain import PlainBuffer
from .tally import IMAGES, left_to_driver


def follow_aliases(patches: Patches) -> None:
    make_image = getattr(cl.Image, IMAGE_MAKER)

    def make_image_and_hold(image: cl.Image, *args: Any, **kwargs: Any) -> None:
        make_image(image, *args, **kwargs)
        if buffer := _parent_of(image):
            vars(image)["_clmem_loan"] = _loan_of(_parent_of(buffer) or buffer)
        else:
            left_to_driver.add(IMAGES, image.size)

    patches.replace(cl.Image, IMAGE_MAKER, make_image_and_hold)
    from_int_ptr = _returning_lent(cl.MemoryObject.from_int_ptr)
    patches.replace(cl.MemoryObject, "from_int_ptr", staticmethod(from_int_ptr))
    for cls, name in ((cl.MemoryObjectHolder, "associated_memobject"), (cl.Image, "buffer")):
        patches.replace(cls, name, property(_returning_lent(vars(cls)[name].fget)))


def _parent_of(memory: Any) -> Any:
    return memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)


def _loan_of(buffer: cl.Buffer) -> Handle | None:
    engines = [engine for engine in live_engines() if engine.context == buffer.context]
    loans = (loan_at(engine, buffer.int_ptr) for engine in engines)
    return next((loan for loan in loans if loan is not None), None)


def _returning_lent(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrap(*args: Any, **kwargs: Any) -> Any:
        memory = original(*args, **kwargs)
        loan = _loan_of(memory) if type(memory) is cl.Buffer else None
        if loan is None:
            return memory
        flags = plain_flags(loan)
        return second_wrapper(PlainBuffer if flags else LentBuffer, memory, loan, flags)

    return wrap
