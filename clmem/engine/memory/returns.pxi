# Takes back what was released. A release only leaves a note here, so that it takes no lock.


@cython.no_gc
@cython.final
cdef class Returns:
    """Every method but `release` and `await_release` needs the pool's lock."""

    cdef Inventory inventory
    cdef Loans loans
    # Each block that has lost an owner, and each loan that has lost a lease. The GIL guards this.
    # Only the first `release_count` are used, which spares a loop the resizing.
    cdef list released
    cdef Py_ssize_t release_count
    cdef bint is_closed
    # Whether the worker has asked to hear of the next release.
    cdef bint is_awaited
    # The count of allocations when it last asked.
    cdef int64_t asked_at

    def __init__(self, Loans loans):
        self.inventory, self.loans, self.released = loans.inventory, loans, []

    cdef release(self, entry):
        if self.is_closed:
            return
        if self.release_count == len(self.released):
            self.released.append(None)
        self.released[self.release_count] = entry
        self.release_count += 1
        cdef Inventory inventory = self.inventory
        if self.is_awaited or inventory.logs or inventory.cache.spilled or not inventory.is_holding:
            wake_worker()

    cdef bint await_release(self) noexcept:
        cdef Cache cache = self.inventory.cache
        self.is_awaited = cache.allocations == self.asked_at and not (
            cache.reserved > cache.live or self.release_count or self.loans.mapped
        )
        self.asked_at = cache.allocations
        return self.is_awaited

    cdef drain(self, bint thorough=False):
        """Take in the releases since the last call, oldest first."""
        cdef Py_ssize_t done = 0
        if self.loans.mapped:
            self.loans.review_mapped(thorough)
        try:
            while done < self.release_count:
                self.take_in(self.released[done])
                self.released[done] = None
                done += 1
        finally:
            self.release_count -= done
            if self.release_count:
                del self.released[:done]

    cdef take_in(self, entry):
        if type(entry) is Loan:
            self.loans.advance(<Loan>entry)
            return
        cdef DeviceBlock block = <DeviceBlock>entry
        if block.loan is not None:
            self.release(block.loan)
        self.inventory.remove_owner(block)

    cdef close(self):
        """End every ownership. Each block is freed now, or when its commands end."""
        cdef DeviceBlock block
        self.is_closed = True
        self.inventory.stop_holding()
        self.released, self.release_count = [], 0
        for block in self.inventory.owned_blocks():
            if block.loan is not None:
                self.loans.close(<Loan>block.loan)
            if block.owners:
                self.inventory.take_back(block)
