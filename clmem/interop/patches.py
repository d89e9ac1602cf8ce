"""A set of changes to pyopencl, which lasts for as long as any installation needs it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ..engine import divert_constructor, restore_constructor

T = TypeVar("T")


class Patches:
    """A patch that someone has kept a reference to may still be called. See `is_active`."""

    def __init__(self, apply: Callable[[Patches], None]) -> None:
        self._apply = apply
        self._users = 0
        self._replaced: list[tuple[Any, str, Any, Any]] = []
        self._diverted: list[type] = []

    @property
    def is_active(self) -> bool:
        return self._users > 0

    def acquire(self) -> None:
        self._users += 1
        if self._users == 1:
            self._apply(self)

    def release(self) -> None:
        self._users -= 1
        if self._users:
            return
        while self._diverted:
            restore_constructor(self._diverted.pop())
        while self._replaced:
            holder, name, original, patched = self._replaced.pop()
            # Under someone else's later patch, ours has to stay in the chain.
            if vars(holder)[name] is patched:
                setattr(holder, name, original)

    def replace(self, holder: Any, name: str, patched: Any) -> None:
        """Replace what a module or class itself defines."""
        self._replaced.append((holder, name, vars(holder)[name], patched))
        setattr(holder, name, patched)

    def divert(self, cls: type, function: Callable[..., object]) -> None:
        """Have ``cls(...)`` return ``function(...)``."""
        self._diverted.append(cls)
        divert_constructor(cls, function)

    def observe(self, cls: type[T], observer: Callable[[T], None]) -> None:
        """Call `observer` with each object that the constructor of `cls` or a subclass makes."""
        original = vars(cls)["__init__"]

        @functools.wraps(original)
        def init(made: T, *args: Any, **kwargs: Any) -> None:
            original(made, *args, **kwargs)
            observer(made)

        self.replace_init(cls, init)

    def replace_init(self, cls: type, init: Callable[..., None]) -> None:
        self.replace(cls, "__init__", init)
        # The compiled class would go past the new `__init__`. Only its subclasses would not.
        self.divert(cls, functools.partial(type.__call__, cls))
