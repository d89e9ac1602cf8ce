from libc.stdint cimport int64_t

from .heap cimport PinnedRange
from .state cimport PoolState

cdef PinnedRange allocate_pinned(PoolState state, int64_t nbytes, bint is_array, bint insists)
