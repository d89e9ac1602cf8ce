cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from .handles cimport Handle
from .opencl cimport cl_int
from .queues cimport Command, Queue
from .state cimport PoolState


@cython.final
cdef class Read:
    cdef PoolState state
    cdef cnp.ndarray array
    # None if the array is filled already.
    cdef Command command
    # That of a command that it waits for, once `is_over` has seen it.
    cdef cl_int failed_status

    cpdef cnp.ndarray result(self)
    cdef int64_t pinned_bytes(self) except -1
    cdef unpin(self)


cdef Read new_read(Handle handle, Queue queue, list gates)
