cimport cython

from .inventory cimport Inventory


@cython.final
cdef class Expiry:
    cdef double seconds
    cdef double next_look
    # When each idle block was first seen so. A block's key changes with every owner.
    cdef dict idle_since

    cdef discard_expired(self, Inventory inventory)
