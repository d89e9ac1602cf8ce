cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Repeats:
    # By size or kind: when it last missed, the drift then, and how often eviction has made it miss
    # with no rise in the drift from one miss to the next.
    cdef dict misses
    cdef dict evicted_at
    # Bytes that missed for the first time, less those that missed again. It rises while sizes
    # drift, even if some of them are fixed, and falls in a loop.
    cdef double drift
    # Eviction rests until this time, or until the drift passes this value.
    cdef int64_t looping_until
    cdef double most_drift
    # When the request that last showed a loop had missed the time before.
    cdef int64_t round_began

    cdef note_eviction(self, int64_t capacity, int64_t kind, int64_t now)
    cdef bint note_miss(self, int64_t nbytes, int64_t kind, int64_t peak, int64_t now) except -1
