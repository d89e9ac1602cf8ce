from typing import Any, final

import numpy as np

@final
class Layout:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

MOST_AXES: int
