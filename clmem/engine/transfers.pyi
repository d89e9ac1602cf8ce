from typing import Any

from numpy.typing import NDArray

def as_array(value: object, caller: str) -> NDArray[Any]: ...
