cimport cython
from libc.stdint cimport int64_t

from .blocks cimport Block, FreeList
from .repeats cimport Repeats


@cython.final
cdef class Cache:
    cdef readonly int64_t limit
    cdef readonly int64_t largest
    cdef FreeList idle
    cdef readonly int64_t owned_blocks
    # What the owners of spilled blocks asked for. The next two leave those blocks out.
    cdef readonly int64_t spilled
    cdef readonly int64_t requested, live, reserved, peak_requested, peak_reserved
    cdef readonly int64_t allocations, driver_allocations, driver_releases
    # The sum of all requests.
    cdef readonly int64_t served
    cdef int64_t small_blocks
    cdef Repeats repeats
    cdef bint is_loop_at_limit
    # The most blocks that were owned together, and the evictions since the peak reached its class.
    cdef int64_t most_owned, peak_class, churn

    cpdef int64_t pending(self) noexcept
    cdef int64_t room(self) noexcept
    cdef int64_t largest_fit(self, int64_t nbytes) noexcept
    cdef int64_t new_capacity(self, int64_t nbytes, int64_t kind) noexcept
    cdef bint would_keep(self, Block block) noexcept
    cdef bint is_piling_up(self, FreeList busy, Block block, bint is_lent) noexcept
    cdef int64_t note_miss(self, int64_t nbytes, int64_t kind) except? -1
    cpdef list evict(self, int64_t target, int64_t unused_since=*)
    cdef Block victim(self, int64_t excess, int64_t unused_since)
    cdef void forget_peak(self, int64_t keep) noexcept

    cdef void reset_peak(self) noexcept
    cdef void add(self, Block block) noexcept
    cdef discard(self, Block block)
    cdef hand_out(self, Block block, int64_t nbytes)
    cdef void count_empty_request(self) noexcept
    cdef void take_back(self, Block block) noexcept
    cdef void resize(self, Block block, int64_t nbytes) noexcept
    cdef void spill(self, Block block) noexcept
    cdef restore(self, Block block, Block source)
