cimport cython


@cython.final
cdef class AllocationLog:
    # The GIL guards this.
    cdef list rows

    cdef add(self, tuple row)
