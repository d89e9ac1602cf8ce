# Blocks, and lists of free ones that are searched by best fit. Nothing here calls OpenCL.

cdef enum:
    # A smaller buffer gets a block of its own size only when the limit is tight. The driver's
    # own cost for a block is far higher than this, and is on no pool's books.
    LEAST_BLOCK = 64

cdef struct Bin:
    int64_t kind
    int64_t capacity
    void *oldest
    void *newest

# No limit or size is higher, so that sums and small multiples of them fit in 64 bits.
cdef int64_t MOST_BYTES = (<int64_t>1) << 59


cpdef int64_t size_class(int64_t nbytes) noexcept:
    """Round up to one of four classes per doubling. Powers of two stay exact."""
    cdef int64_t step = 1
    while nbytes > 8 * step:
        step *= 2
    return (nbytes + step - 1) & -step


@cython.no_gc
cdef class Block:
    """Some memory, which is owned or on exactly one free list."""

    cdef readonly int64_t capacity
    # What the owner asked for.
    cdef readonly int64_t nbytes
    # 0 for a buffer. An image serves only requests of its own kind.
    cdef readonly int64_t kind
    # The count of allocations when it was last released.
    cdef int64_t released_at
    cdef FreeList free_list
    # Its neighbours in that list's bin.
    cdef void *older
    cdef void *newer

    def __init__(self, int64_t capacity, int64_t kind=0):
        self.capacity, self.kind = capacity, kind


@cython.no_gc
@cython.final
cdef class FreeList:
    """Free blocks that are alike in who may take them. It holds a reference to each."""

    cdef readonly int64_t nbytes
    cdef readonly int64_t count
    # Sorted by kind and capacity. None is empty.
    cdef Bin *bins
    cdef Py_ssize_t bin_count
    cdef Py_ssize_t bin_room

    def __dealloc__(self):
        PyMem_Free(self.bins)

    cdef Py_ssize_t find(self, int64_t kind, int64_t capacity) noexcept:
        """Return the index of the first bin that does not sort before these."""
        cdef Py_ssize_t low = 0, high = self.bin_count, middle
        cdef Bin *bin
        while low < high:
            middle = (low + high) >> 1
            bin = &self.bins[middle]
            if bin.kind < kind or (bin.kind == kind and bin.capacity < capacity):
                low = middle + 1
            else:
                high = middle
        return low

    cpdef add(self, Block block):
        """Put a block here, and take it off the list that it was on."""
        if block.free_list is self:
            return
        if self.bin_count == self.bin_room:
            grown = <Bin *>PyMem_Realloc(self.bins, (2 * self.bin_room + 8) * sizeof(Bin))
            if grown == NULL:
                raise MemoryError
            self.bins, self.bin_room = grown, 2 * self.bin_room + 8
        if block.free_list is not None:
            block.free_list.remove(block)
        cdef Py_ssize_t index = self.find(block.kind, block.capacity)
        cdef Bin *bin = &self.bins[index]
        if index < self.bin_count and bin.kind == block.kind and bin.capacity == block.capacity:
            (<Block>bin.newest).newer = <void *>block
        else:
            memmove(bin + 1, bin, (self.bin_count - index) * sizeof(Bin))
            self.bin_count += 1
            bin[0] = Bin(block.kind, block.capacity, <void *>block, NULL)
        block.older, block.newer, block.free_list = bin.newest, NULL, self
        bin.newest = <void *>block
        self.nbytes += block.capacity
        self.count += 1
        Py_INCREF(block)

    cpdef remove(self, Block block):
        assert block.free_list is self
        cdef Py_ssize_t index = self.find(block.kind, block.capacity)
        cdef Bin *bin = &self.bins[index]
        if block.older == NULL:
            bin.oldest = block.newer
        else:
            (<Block>block.older).newer = block.newer
        if block.newer == NULL:
            bin.newest = block.older
        else:
            (<Block>block.newer).older = block.older
        if bin.oldest == NULL:
            self.bin_count -= 1
            memmove(bin, bin + 1, (self.bin_count - index) * sizeof(Bin))
        self.nbytes -= block.capacity
        self.count -= 1
        block.free_list = None
        Py_DECREF(block)

    cpdef Block best_fit(self, int64_t least, int64_t most, int64_t kind=0, bint oldest=False):
        """Return the smallest block of `least` to `most` bytes, and leave it on the list."""
        cdef Py_ssize_t index = self.find(kind, least)
        if index == self.bin_count:
            return None
        cdef Bin *bin = &self.bins[index]
        if bin.kind != kind or bin.capacity > most:
            return None
        return <Block>(bin.oldest if oldest else bin.newest)

    cpdef list blocks(self):
        cdef list found = []
        cdef void *block
        for index in range(self.bin_count):
            block = self.bins[index].oldest
            while block != NULL:
                found.append(<Block>block)
                block = (<Block>block).newer
        return found
