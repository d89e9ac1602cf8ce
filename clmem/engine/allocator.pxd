cimport cython
from libc.stdint cimport int64_t

from .cache cimport Cache
from .inventory cimport Inventory
from .opencl cimport ImageDescription, ImageFormat, Memory, Traits, cl_context
from .ordering cimport DeviceBlock
from .queues cimport Queue
from .returns cimport Returns
from .tracker cimport Tracker


@cython.final
cdef class ImageType:
    cdef int64_t kind
    cdef readonly object format
    cdef readonly tuple shape
    cdef ImageFormat channels
    cdef ImageDescription description
    cdef int dimensions

    cdef void measure(self, size_t *region) noexcept nogil


@cython.final
cdef class Request:
    cdef int64_t nbytes
    # The least capacity. It may exceed `nbytes`, to leave room for growth.
    cdef int64_t least
    cdef int64_t kind
    cdef Queue queue
    cdef bint is_lent
    # Not 0 for a plain buffer, which belongs to no queue and so can be ordered behind nothing.
    cdef int plain_flags
    cdef ImageType image

    cdef void describe(
        self, int64_t nbytes, int64_t least, Queue queue, bint is_lent, ImageType image
    ) noexcept
    cdef void make_plain(self, int flags) noexcept
    cdef void forgo_growth(self) noexcept


@cython.final
cdef class Allocator:
    cdef Cache cache
    cdef Inventory inventory
    cdef Tracker tracker
    cdef Returns returns
    cdef cl_context context
    cdef Traits traits
    # The bytes that check mode wants on each side of a block, beyond its capacity.
    cdef int64_t guard
    # The reserved bytes that a miss could not evict down to, or -1, and when that was.
    cdef int64_t eviction_target
    cdef int64_t put_off_at
    # The count of retired commands when the queues were last seen to be busy.
    cdef Py_ssize_t busy_at
    # The count of allocations when the worker last asked whether the queues are idle.
    cdef int64_t asked_at

    cdef DeviceBlock reuse(self, Request request)
    cdef bint may_take_busy(self, Request request) except -1
    cdef DeviceBlock free_block(self, Request request, int64_t most)
    cdef DeviceBlock piled_up_block(self, Request request, int64_t most)
    cdef DeviceBlock unshared_block(self, Request request, int64_t most)
    cdef discard_piled_up(self)
    cdef DeviceBlock reuse_any(self, Request request)
    cdef list busy_lists(self, list queues)
    cdef int64_t bytes_held_back(self, set stuck) except -1
    cdef DeviceBlock make_room(self, Request request)
    cdef bint may_evict(self) except -1
    cdef evict_overdue(self)
    cdef DeviceBlock grow(self, Request request, bint exact)
    cdef DeviceBlock make_block(self, int64_t capacity, ImageType image)
    cdef DeviceBlock add_block(self, int64_t capacity, ImageType image)
    cdef int64_t padded(self, int64_t capacity) noexcept
    cdef Memory create_memory(self, int64_t capacity, ImageType image)
    cdef DeviceBlock hand_out(self, DeviceBlock block, Request request)
