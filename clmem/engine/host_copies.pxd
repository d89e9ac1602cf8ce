cimport numpy as cnp

from .handles cimport Handle
from .layouts cimport Layout
from .queues cimport Queue
from .state cimport PoolState

cdef object read(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates)
cdef object prompt_event(PoolState state)
cdef bint write(Handle handle, Layout layout, cnp.ndarray array) except -1
cdef begin_overwrite(Handle handle)
