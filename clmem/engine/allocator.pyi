from typing import final

import pyopencl as cl

@final
class ImageType:
    def __init__(self, kind: int, format: cl.ImageFormat, shape: tuple[int, ...]) -> None: ...
    @property
    def format(self) -> cl.ImageFormat: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
