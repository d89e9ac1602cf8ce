"""Gives blocks back to the driver once they have been idle for some time.

The worker does the timing, so that a release need not read a clock.
"""

cimport cython
from cpython.time cimport monotonic

from .ordering cimport DeviceBlock

cdef int LOOKS_PER_EXPIRY = 8


@cython.no_gc
cdef class Expiry:
    """It needs the pool's lock."""

    def __init__(self, double seconds):
        self.seconds, self.idle_since = seconds, {}

    cdef discard_expired(self, Inventory inventory):
        cdef double now = monotonic()
        cdef dict before = self.idle_since
        cdef Py_ssize_t reserved_blocks = len(inventory.blocks)
        cdef DeviceBlock block
        if now < self.next_look:
            return
        self.next_look, self.idle_since = now + self.seconds / LOOKS_PER_EXPIRY, {}
        for block in inventory.cache.idle.blocks():
            since = before.get((block, block.released_at), now)
            if now - since < self.seconds:
                self.idle_since[block, block.released_at] = since
            else:
                inventory.discard(block)
        if len(inventory.blocks) < reserved_blocks:
            inventory.cache.forget_peak(inventory.cache.reserved - inventory.cache.live)
