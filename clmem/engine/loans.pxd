cimport numpy as cnp

from .handles cimport Handle
from .opencl cimport Memory
from .ordering cimport DeviceBlock
from .state cimport PoolState

cdef Handle handle_for(engine, PoolState state, DeviceBlock block)
cdef write_privately(PoolState state, Memory memory, cnp.ndarray contents)
cpdef lent_buffer(cls, Handle loan, flags=*)
cdef Handle borrow(Handle buffer, queue)
cdef end_borrow(Handle loan, queue, events)
