from .handles cimport Handle
from .ordering cimport DeviceBlock
from .state cimport PoolState

cdef Handle handle_for(engine, PoolState state, DeviceBlock block)
cdef write_aside(Handle loan, contents)
cdef Handle borrow(Handle buffer, queue)
cdef end_borrow(Handle loan, queue, events)
