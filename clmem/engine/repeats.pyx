"""Tells a loop that repeats its sizes from sizes that drift, or recur by chance.

Eviction keeps drifting sizes from stranding memory, but in a loop it only causes the next
round's misses. A request that eviction makes miss again and again is part of a loop.
"""

cimport cython

from .blocks cimport LEAST_BLOCK, size_class

cdef enum:
    REMEMBERED = 16384
    # A request is part of a loop once eviction has made it miss this often.
    EVICTIONS_IN_A_LOOP = 3
    # Eviction rests for this many rounds of a loop, so that the rest of it can settle.
    ROUNDS_OF_REST = 3


cdef inline int64_t group_of(int64_t nbytes, int64_t kind) noexcept:
    """Return a key that a request shares with the block made for it, rounded up or not."""
    return -kind if kind else size_class(max(nbytes, LEAST_BLOCK))


cdef remember(dict table, key, value):
    table[key] = value
    if len(table) > REMEMBERED:
        # Thinning, unlike dropping the oldest, keeps part of a loop that is longer than the table.
        for thinned in list(table)[1::2]:
            del table[thinned]


@cython.no_gc
cdef class Repeats:
    """Remembers recent misses. Time is counted in allocations."""

    def __init__(self):
        self.misses, self.evicted_at = {}, {}
        self.looping_until = self.round_began = -1

    cdef note_eviction(self, int64_t capacity, int64_t kind, int64_t now):
        remember(self.evicted_at, group_of(capacity, kind), now)

    cdef bint note_miss(self, int64_t nbytes, int64_t kind, int64_t peak, int64_t now) except -1:
        """Record a miss, and return whether it is part of a loop."""
        cdef int64_t missed_at, evictions
        cdef double old_drift
        key = -kind if kind else nbytes
        missed_at, old_drift, evictions = self.misses.get(key, (now, 0, 0))
        self.drift += -nbytes if key in self.misses else nbytes
        if self.drift > old_drift:
            evictions = 0
        if missed_at < self.evicted_at.get(group_of(nbytes, kind), -1):
            evictions += 1
        remember(self.misses, key, (now, self.drift, evictions))

        if evictions >= EVICTIONS_IN_A_LOOP:
            self.round_began = missed_at
            self.looping_until = max(self.looping_until, now + ROUNDS_OF_REST * (now - missed_at))
            # New sizes may add no more than the peak, however large the loop is.
            self.most_drift = min(old_drift, self.drift + peak)
        elif self.drift > self.most_drift:
            self.looping_until = -1
        return now <= self.looping_until
