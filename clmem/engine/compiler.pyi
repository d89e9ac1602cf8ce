import pyopencl as cl

from ..errors import DeviceError

def build(
    context: cl.Context, device: cl.Device, source: str, options: str
) -> tuple[cl.Program, str, DeviceError | None]: ...
