from typing import TypeVar

from .handles import Handle

_H = TypeVar("_H", bound=Handle)

def indexed(cls: type[_H], source: Handle, index: object) -> _H: ...
