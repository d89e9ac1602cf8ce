cimport cython
from libc.stdint cimport int64_t

from .handles cimport Handle
from .operations cimport Operation
from .queues cimport Command, Queue
from .strided cimport StridedKernel
from .tracker cimport WaitList


@cython.no_gc
cdef class Copy(Operation):
    # None if neither side has gaps. Then `nbytes` are copied.
    cdef StridedKernel kernel
    cdef int64_t nbytes
    # What must live until it ends.
    cdef object keep

    cdef copy_bytes(self, Command command, WaitList waits)
    cdef copy_elements(self, Command command, WaitList waits)
    cdef copy_pixels(self, Command command, WaitList waits)


cdef bint can_copy(Handle target, Handle source) except -1
cdef Copy new_copy(Handle target, Handle source, Queue queue, list gates, keep, str subject)
