# Pinned, permanently mapped chunks, and the ranges that are carved from them.
#
# Ranges end on any thread, and in any pool's transfers. So the GIL guards a heap, and not its
# pool's lock: no method of it lets go of the GIL, calls the driver or can start the collector.

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, void *
    )

# Pinning costs a millisecond however little is pinned, and then up to a millisecond per MiB.
cdef int64_t FIRST_CHUNK = 2 << 20
cdef int64_t LARGEST_STEP = 1 << 30


@cython.no_gc
@cython.final
cdef class PinnedRange(Block):
    """A part of a chunk. It is free once its owner is gone and its transfers have ended."""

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

    cdef disown(self):
        self.is_owned = False
        if not self.heap.is_closed:
            self.heap.end_ownership(self)

    cdef end_transfer(self):
        self.transfers -= 1
        if not (self.transfers or self.is_owned or self.heap.is_closed):
            self.heap.merge(self)

    cdef cnp.ndarray as_array(self, tuple shape, cnp.dtype dtype):
        """Return an array that takes the ownership over."""
        cdef cnp.npy_intp extents[32]
        cdef Owner owner = Owner.__new__(Owner)
        owner.part = self
        for axis in range(len(shape)):
            extents[axis] = shape[axis]
        Py_INCREF(dtype)  # The call steals it.
        array = PyArray_NewFromDescr(
            &PyArray_Type, dtype, len(shape), extents, NULL, self.address, cnp.NPY_ARRAY_CARRAY,
            NULL,
        )
        cnp.set_array_base(array, owner)
        self.shape, self.dtype = shape, dtype
        if self.heap.tracks:
            self.stack = capture_stack()
        return array


@cython.no_gc
@cython.final
@cython.internal
cdef class Owner:
    """The end of every view's ``base`` chain."""

    cdef PinnedRange part

    def __dealloc__(self):
        if self.part is not None:
            self.part.disown()

    def __getbuffer__(self, Py_buffer *view, int flags):
        # NumPy asks for this before it makes a read-only array writable again.
        PyBuffer_FillInfo(view, self, self.part.address, self.part.nbytes, False, flags)


cdef object STRIDED_BASE = type(np.lib.stride_tricks.as_strided(np.empty(1)).base)


cdef PinnedRange range_of(cnp.ndarray array):
    """Return the range that `array` is a view of, if any pool has pinned it."""
    base = array
    while True:
        if cnp.PyArray_Check(base):
            base = cnp.get_array_base(base)
        elif type(base) is memoryview:
            base = base.obj
        elif type(base) is STRIDED_BASE:
            base = base.base
        else:
            return (<Owner>base).part if type(base) is Owner else None


cdef inline bint is_empty_chunk(PinnedRange first) noexcept:
    return first.after is None and first.free_list is not None


@cython.no_gc
@cython.final
cdef class Heap:
    """One pool's pinned memory."""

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
    # Its pool's, which drops the chunks that are given up.
    cdef Lock lock
    # The free bytes that an unfinished trim may keep, or -1.
    cdef int64_t keep
    # The one thread that is pinning, or 0.
    cdef unsigned long pinner
    cdef bint is_closed, tracks
    cdef int64_t requested, live, pending, reserved, peak, allocations, chunks_pinned

    def __init__(self, Lock lock, limit, int64_t largest, int64_t alignment, bint tracks):
        self.limit = min(limit, MOST_BYTES)
        self.largest, self.alignment = min(self.limit, largest), max(64, alignment)
        self.lock, self.chunks, self.free, self.keep = lock, [], FreeList(), -1
        self.refused_at, self.waiters, self.tracks = float("-inf"), [], tracks

    def stats(self):
        return Stats(
            self.requested, self.live, self.pending, self.free.nbytes, self.reserved, self.peak,
            self.allocations, self.chunks_pinned, self.chunks_pinned - len(self.chunks),
        )

    cdef void reset_peak(self) noexcept:
        self.peak = self.reserved

    def holdings(self):
        """Return the shape, dtype, bytes, capacity and call stack of each live array."""
        cdef list arrays = []
        cdef PinnedRange part
        for part in self.chunks:
            while part is not None:
                if part.is_owned and part.is_array:
                    arrays.append(part)
                part = part.after
        # Only now, since making a tuple may start the collector.
        return [
            (part.shape, part.dtype, part.nbytes, part.capacity, part.stack)
            for part in arrays
            if part.is_owned and part.is_array and part.shape is not None
        ]

    cdef PinnedRange carve(self, int64_t nbytes, bint is_array):
        cdef PinnedRange part = <PinnedRange>self.free.best_fit(nbytes, self.largest), rest
        if part is None:
            return None
        # Only the end of a chunk can fall short of the rounding, so every start is aligned.
        cdef int64_t size = round_up(nbytes, self.alignment)
        self.free.remove(part)
        if part.capacity > size:
            rest = PinnedRange.__new__(PinnedRange)
            rest.heap, rest.chunk, rest.address = self, part.chunk, part.address + size
            rest.before, rest.after, rest.capacity = <void *>part, part.after, part.capacity - size
            if rest.after is not None:
                rest.after.before = <void *>rest
            part.after, part.capacity = rest, size
            self.free.add(rest)
        part.nbytes, part.is_owned, part.is_array = nbytes, True, is_array
        self.requested += nbytes
        self.live += part.capacity
        self.allocations += 1
        return part

    cdef end_ownership(self, PinnedRange part):
        self.requested -= part.nbytes
        self.live -= part.capacity
        self.pending += part.capacity
        if not part.transfers:
            self.merge(part)

    cdef merge(self, PinnedRange part):
        """Free a pending range, and join it to its free neighbours."""
        self.pending -= part.capacity
        if part.after is not None and part.after.free_list is not None:
            self.free.remove(part.after)
            self.absorb_next(part)
        if part.before != NULL and (<PinnedRange>part.before).free_list is not None:
            part = <PinnedRange>part.before
            self.free.remove(part)
            self.absorb_next(part)
        self.free.add(part)

    cdef absorb_next(self, PinnedRange part):
        cdef PinnedRange gone = part.after
        part.capacity += gone.capacity
        part.after = gone.after
        if part.after is not None:
            part.after.before = <void *>part
        gone.after = gone.chunk = None

    cdef int64_t make_room(self, int64_t nbytes, bint exact) except -1:
        """Return the size of the next chunk, or 0, after unpinning what is in its way."""
        cdef int64_t room = self.limit - self.reserved
        cdef PinnedRange first
        # Demand is back, so an unfinished trim would only unpin what is needed.
        self.keep, self.refusal = -1, None
        for first in self.chunks:
            room += first.capacity if is_empty_chunk(first) else 0
        room = min(room, self.largest)
        if nbytes > room:
            return 0
        cdef int64_t least = min(round_up(nbytes, self.alignment), room)
        # A chunk with one array left in it cannot be unpinned, so none takes much of the limit.
        cdef int64_t step = min(max(self.reserved, FIRST_CHUNK), LARGEST_STEP, self.limit // 4)
        cdef int64_t size = least if exact else max(min(step, room) // least, 1) * least
        if size == least and not exact and least < room // 16:
            size = round_up(size_class(least), self.alignment)
        self.free_chunks(0 if exact else self.limit - size)
        return size

    cdef add(self, Chunk chunk):
        cdef PinnedRange whole = PinnedRange.__new__(PinnedRange)
        whole.heap, whole.chunk, whole.address = self, chunk, chunk.address
        whole.capacity = chunk.size
        self.chunks.append(whole)
        self.free.add(whole)
        self.chunks_pinned += 1
        self.reserved += whole.capacity
        self.peak = max(self.peak, self.reserved)

    cdef void note_refusal(self, str refusal) noexcept:
        self.refusal, self.refused_at = refusal, perf_counter()

    cdef free_chunks(self, int64_t target):
        """Give empty chunks up until at most `target` bytes are reserved."""
        cdef Py_ssize_t index = 0
        cdef PinnedRange first
        while self.reserved > target and index < len(self.chunks):
            first = self.chunks[index]
            if is_empty_chunk(first):
                self.lock.drop_later(first.chunk)
                self.free.remove(first)
                self.reserved -= first.capacity
                del self.chunks[index]
            else:
                index += 1

    cdef trim(self, int64_t keep):
        self.keep = keep
        self.continue_trim()

    cdef continue_trim(self):
        if self.keep >= 0:
            self.free_chunks(self.live + self.keep)
            if not self.pending:
                self.keep = -1

    def pending_would_make_room(self, int64_t nbytes):
        """Return whether `nbytes` would fit once the transfers that are under way have ended."""
        cdef int64_t room = self.limit - self.reserved, run, longest = 0
        cdef bint has_transfers = False
        cdef PinnedRange first, part
        for first in self.chunks:
            part, run = first, 0
            while part is not None:
                if part.is_owned and part.is_array:
                    run = 0
                else:
                    run += part.capacity
                    has_transfers |= part.free_list is None
                longest, part = max(longest, run), part.after
            room += run if run == first.chunk.size else 0
        return has_transfers and nbytes <= max(room, longest)

    cdef close(self):
        """Let go of all chunks. Arrays and transfers hold those that they use."""
        cdef PinnedRange part, after
        self.is_closed = True
        while self.chunks:
            part = self.chunks.pop()
            self.lock.drop_later(part.chunk)
            while part is not None:
                if part.free_list is not None:
                    self.free.remove(part)
                after, part.after = part.after, None
                part = after
        self.requested = self.live = self.pending = self.reserved = 0
        self.keep = -1
