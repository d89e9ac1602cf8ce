# Remembers who held a tracking pool's memory when the most was held, without ever copying it all.
#
# By the time that a program has ended, its leak has usually gone with its variables.

@cython.no_gc
@cython.final
cdef class Peak:
    """Every method needs the pool's lock."""

    cdef int64_t nbytes
    # The count of allocations then.
    cdef int64_t reached_at
    # The holdings that were part of it, and have ended since.
    cdef list ended

    def __init__(self):
        self.ended = []

    cdef note_hand_out(self, int64_t held, int64_t allocations):
        if held > self.nbytes:
            self.restart(held, allocations)

    cdef restart(self, int64_t held, int64_t allocations):
        self.nbytes, self.reached_at = held, allocations
        del self.ended[:]

    cdef note_take_back(self, DeviceBlock block):
        if block.taken_at <= self.reached_at:
            self.ended.append(block.holding())

    cdef list holdings(self, list owned):
        cdef DeviceBlock block
        return self.ended + [
            block.holding() for block in owned if block.taken_at <= self.reached_at
        ]
