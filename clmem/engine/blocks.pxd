cimport cython
from libc.stdint cimport int64_t

cdef enum:
    # A smaller buffer gets a block of its own size only when the limit is tight. The driver's
    # own cost for a block is far higher than this, and is on no pool's books.
    LEAST_BLOCK = 64

# No limit or size is higher, so that sums and small multiples of them fit in 64 bits.
cdef int64_t MOST_BYTES

cpdef int64_t size_class(int64_t nbytes) noexcept


cdef class FreeList


# A subclass in another module stays out of the collector's sight only if this file says so too.
@cython.no_gc
cdef class Block:
    cdef readonly int64_t capacity
    # What the owner asked for.
    cdef readonly int64_t nbytes
    # 0 for plain memory. An image serves only requests of its own kind.
    cdef readonly int64_t kind
    # The count of allocations when it was last released.
    cdef int64_t released_at
    cdef FreeList free_list
    # Its neighbours in that list's bin.
    cdef void *older
    cdef void *newer


cdef struct Bin:
    int64_t kind
    int64_t capacity
    void *oldest
    void *newest


@cython.final
cdef class FreeList:
    cdef readonly int64_t nbytes
    cdef readonly int64_t count
    # Sorted by kind and capacity. None is empty.
    cdef Bin *bins
    cdef Py_ssize_t bin_count
    cdef Py_ssize_t bin_room

    cdef Py_ssize_t find(self, int64_t kind, int64_t capacity) noexcept
    cpdef add(self, Block block)
    cpdef remove(self, Block block)
    cpdef Block best_fit(self, int64_t least, int64_t most, int64_t kind=*, bint oldest=*)
    cpdef list blocks(self)
