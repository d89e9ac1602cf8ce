cimport cython
cimport numpy as cnp

from .handles cimport Handle
from .layouts cimport Layout
from .queues cimport Command, Queue
from .state cimport PoolState


@cython.final
cdef class Read:
    cdef PoolState state
    cdef cnp.ndarray array
    # None if the array is filled already.
    cdef Command command

    cpdef cnp.ndarray result(self)


cdef Read begin_read(Handle handle, Layout layout, Queue queue, list gates)
