# Tells a loop that repeats its sizes from sizes that drift, or recur by chance.
#
# Eviction keeps drifting sizes from stranding memory, but in a loop it only causes the next
# round's misses. A request that eviction makes miss again and again is part of a loop.

cdef enum:
    REMEMBERED = 16384
    # A request is part of a loop once eviction has made it miss this often.
    EVICTIONS_IN_A_LOOP = 3
    # Eviction then stops for this many rounds, in which all of the loop's sizes get their blocks.
    ROUNDS_OF_REST = 3


cdef inline int64_t group_of(int64_t nbytes, int64_t kind) noexcept:
    """Return a key that a request shares with the block made for it, rounded up or not."""
    return -kind if kind else size_class(max(nbytes, LEAST_BLOCK))


cdef remember(dict table, key, value):
    table[key] = value
    if len(table) > REMEMBERED:
        # Every other entry goes. If the oldest went, a loop longer than the table would lose each
        # of its sizes just before that came again.
        for thinned in list(table)[1::2]:
            del table[thinned]


@cython.no_gc
@cython.final
cdef class Repeats:
    """Remembers recent misses. Time is counted in allocations."""

    # A miss is a request that no free block serves. For each size, or kind of image: when it last
    # missed, `drift` then, and how many of its misses in a row were caused by an eviction.
    cdef dict misses
    # When a block of each size class, or kind, was last evicted.
    cdef dict evicted_at
    # The bytes of the sizes that missed for the first time, less those of the sizes that missed
    # again. So it rises while new sizes keep coming, and falls while a loop repeats old ones.
    cdef double drift
    # Nothing is evicted below the limit until this time, or until `drift` passes `most_drift`.
    cdef int64_t looping_until
    cdef double most_drift
    # When the loop's last round began: the previous miss of the size that gave the loop away.
    cdef int64_t round_began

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
        if self.drift > old_drift:  # Mostly new sizes have come since, so it recurs by chance.
            evictions = 0
        if missed_at < self.evicted_at.get(group_of(nbytes, kind), -1):
            evictions += 1
        remember(self.misses, key, (now, self.drift, evictions))

        if evictions >= EVICTIONS_IN_A_LOOP:
            self.round_began = missed_at
            self.looping_until = max(self.looping_until, now + ROUNDS_OF_REST * (now - missed_at))
            # Eviction resumes once new sizes add up to the peak, or they would pile up.
            self.most_drift = min(old_drift, self.drift + peak)
        elif self.drift > self.most_drift:
            self.looping_until = -1
        return now <= self.looping_until
