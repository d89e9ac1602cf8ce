cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Copier:
    cdef int most_threads
    cdef list helpers
    cdef list threads
    # Whether a copy has the helpers. The GIL guards this.
    cdef bint is_taken
    cdef bint is_closed

    cdef list take_helpers(self, int64_t nbytes)
    cdef void put_back_helpers(self) noexcept
    cdef copy(self, char *target, char *source, int64_t nbytes, on_piece=*)
    cdef void close(self) noexcept
    cdef join(self)
