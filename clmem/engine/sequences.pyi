import pyopencl as cl

from .handles import Handle

class Temporary(Handle): ...

def temporary_for(handle: Handle, queue: cl.CommandQueue | None) -> Handle: ...
