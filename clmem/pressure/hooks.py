"""The functions that a user has asked to be called when memory is short."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from ..errors import ArgumentError
from .collector import Collector


class Hook:
    """A registered pressure hook."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = weakref.ref(hooks)

    def remove(self) -> None:
        """Stop calling the hook. Calling this again does nothing."""
        if hooks := self._hooks():
            hooks.remove(self)


class Hooks:
    """The hooks of one kind of memory, in the order in which they were added."""

    def __init__(self) -> None:
        # Each has its own collector: one hook may leave garbage where another never does.
        self.registered: dict[Hook, tuple[Callable[[int], object], Collector]] = {}

    def add(self, call: Callable[[int], object]) -> Hook:
        if not callable(call):
            raise ArgumentError(
                f"on_pressure() needs a function of the missing bytes, not {type(call).__name__}."
            )
        hook = Hook(self)
        self.registered[hook] = call, Collector()
        return hook

    def remove(self, hook: Hook) -> None:
        self.registered.pop(hook, None)
