"""Collects the allocations and releases of the pools that it is attached to."""

from .system cimport wake_worker


cdef class AllocationLog:
    """A row is the time, the pool's key, the block's key, its bytes (0 for a release), and the
    pool's reserved and live bytes. Where only those have changed, it is the release of no known
    block.
    """

    def __init__(self):
        self.rows = []

    cdef add(self, tuple row):
        self.rows.append(row)
        wake_worker()

    def take_rows(self):
        fresh = []
        rows, self.rows = self.rows, fresh
        return rows
