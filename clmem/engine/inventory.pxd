cimport cython
from libc.stdint cimport int64_t

from .blocks cimport FreeList
from .cache cimport Cache
from .ordering cimport DeviceBlock
from .peak cimport Peak
from .queues cimport Queue


@cython.final
cdef class Inventory:
    cdef Cache cache
    # Every block, in the order of their making.
    cdef dict blocks
    # If the pool spills: its handles' blocks that are on the device, least recently used first.
    cdef object by_use
    # The bytes that were copied to the host to make room, and back.
    cdef int64_t copied_out, copied_back
    # Busy blocks that go back to the driver when their commands end.
    cdef FreeList unwanted
    # Returned lent blocks that may be busy on several queues.
    cdef FreeList busy_lent
    # Returned plain blocks that may be busy. Nothing takes one until it is idle.
    cdef FreeList busy_plain
    # The only known queue, if there is only one and it is in-order.
    cdef Queue sole_queue
    # False after `stop_holding`.
    cdef bint is_holding
    # Blocks that are off the books, whose memory is released once no lock is held.
    cdef list discarded
    cdef int64_t discarded_bytes
    cdef list logs
    # None unless the pool tracks.
    cdef Peak peak

    cdef add(self, DeviceBlock block)
    cdef void set_sole_queue(self, Queue queue) noexcept
    cdef hand_out(
        self, DeviceBlock block, int64_t nbytes, Queue queue, bint is_lent, int64_t guard
    )
    cdef take_back(self, DeviceBlock block)
    cdef resize(self, DeviceBlock block, int64_t nbytes, bint preserve)
    cdef note_use(self, DeviceBlock block)
    cdef void count_copy(self, int64_t nbytes, bint to_device) noexcept
    cdef spill(self, DeviceBlock block, bint keeps_memory)
    cdef restore(self, DeviceBlock block, DeviceBlock source)
    cdef place(self, DeviceBlock block)
    cdef evict(self, int64_t target, int64_t unused_since=*)
    cdef trim(self, int64_t keep)
    cdef stop_holding(self)
    cdef discard(self, DeviceBlock block)
    cdef dispose(self, DeviceBlock block)
    cdef release_discarded(self)
    cdef reset_peak(self)
    cdef list owned_blocks(self)
    cdef attach(self, log)
    cdef detach(self, log)
    cdef record(self, list logs, DeviceBlock block, int64_t nbytes)
    cdef record_totals(self, list logs)
