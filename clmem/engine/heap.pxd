cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from .blocks cimport Block, FreeList
from .opencl cimport Event, Memory, cl_context, cl_queue


cdef class Heap


@cython.final
cdef class Chunk:
    # A mapped `Memory`, or an array.
    cdef object storage
    cdef char *address
    cdef int64_t size
    # Retained, to unmap on.
    cdef cl_queue queue

    cdef use_ordinary_memory(self, int64_t size)
    cdef hold_queue(self, cl_queue queue)
    cdef Event map(self, cl_context context, int64_t size)


@cython.final
cdef class PinnedRange(Block):
    cdef Heap heap
    cdef Chunk chunk
    cdef char *address
    # Its neighbours in the chunk. Only the later one is held.
    cdef void *before
    cdef PinnedRange after
    cdef bint is_owned
    # Whether the owner is the user, and not a call that is staging a transfer.
    cdef bint is_array
    # For reports: the array's shape and dtype, and the call stack if the pool tracks.
    cdef tuple shape, stack
    cdef object dtype
    # Commands of any pool that use it.
    cdef Py_ssize_t transfers

    cdef disown(self)
    cdef void begin_transfer(self) noexcept
    cdef end_transfer(self)
    cdef cnp.ndarray as_array(self, tuple shape, cnp.dtype dtype)


cdef PinnedRange range_of(cnp.ndarray array)


@cython.final
cdef class Heap:
    cdef readonly int64_t limit
    cdef readonly int64_t largest
    # What the driver said when it last refused to pin, and when.
    cdef readonly str refusal
    cdef double refused_at
    # The requests for arrays that are short of memory, oldest first.
    cdef readonly list waiters
    cdef int64_t alignment
    # Each chunk's first range.
    cdef list chunks
    cdef FreeList free
    # Chunks to drop once no lock is held.
    cdef list unpinned
    # The free bytes that an unfinished trim may keep, or -1.
    cdef int64_t keep
    # The one thread that is pinning, or 0.
    cdef unsigned long pinner
    cdef bint is_closed, tracks
    cdef int64_t requested, live, pending, reserved, peak, allocations, chunks_pinned

    cdef PinnedRange carve(self, int64_t nbytes, bint is_array)
    cdef end_ownership(self, PinnedRange part)
    cdef merge(self, PinnedRange part)
    cdef absorb_next(self, PinnedRange part)
    cdef int64_t make_room(self, int64_t nbytes, bint exact) except -1
    cdef add(self, Chunk chunk)
    cdef unsigned long set_pinner(self, unsigned long thread) noexcept
    cdef void note_refusal(self, str refusal) noexcept
    cdef free_chunks(self, int64_t target)
    cdef trim(self, int64_t keep)
    cdef continue_trim(self)
    cdef void reset_peak(self) noexcept
    cdef close(self)
