from typing import Any

from numpy.typing import DTypeLike, NDArray

def as_array(value: object, caller: str, dtype: DTypeLike | None = None) -> NDArray[Any]: ...
