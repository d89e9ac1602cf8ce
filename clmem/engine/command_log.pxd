cimport cython

from .opencl cimport cl_event, cl_queue


@cython.final
cdef class CommandLog:
    # Oldest first. The GIL guards this.
    cdef list entries

    cdef add(
        self, cl_event event, cl_queue queue, bint is_own, place, tuple label, double enqueued_at
    )
