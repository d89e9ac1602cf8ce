from libc.stdint cimport int64_t

from .ordering cimport DeviceBlock
from .queues cimport Command
from .state cimport PoolState

cdef int64_t least_capacity(DeviceBlock block) noexcept
cdef int64_t saved_size(PoolState state, DeviceBlock block) noexcept
cdef bint is_ready_to_move(PoolState state, DeviceBlock block) noexcept
cdef object new_host_copy(PoolState state, int64_t nbytes)
cdef spill_blocks(PoolState state, list blocks, list next_blocks)
cdef Command copy_back(PoolState state, DeviceBlock block)
cdef refit(PoolState state, DeviceBlock block)
