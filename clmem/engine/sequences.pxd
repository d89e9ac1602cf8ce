cimport cython

from .handles cimport Handle
from .operations cimport Operation


@cython.final
cdef class Sequence(Operation):
    cdef list steps
    # How many are enqueued, and how many at the front only fill temporaries.
    cdef Py_ssize_t done
    cdef Py_ssize_t leading


cdef Sequence new_sequence(list fills, list rest)
cpdef Handle temporary_for(Handle handle, queue)
