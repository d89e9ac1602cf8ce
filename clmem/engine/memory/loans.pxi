# A loan is all that other code has of one block. It is one of the block's owners until it is over.
# Each pyopencl object of the block has a *lease* of the loan, and so does each open borrow.

cdef enum Stage:
    # Other code has a pyopencl object of the block.
    OUT
    # The block, or a sub-region that was dropped, is still mapped into the host.
    MAPPED
    # The block was borrowed. It is its handle's alone once a fence has been placed, and has ended.
    UNFENCED
    FENCED
    # Check mode has yet to read its guard.
    UNCHECKED
    OVER

# An allocation looks again at no more than this many loans that were still mapped.
cdef Py_ssize_t MAPPED_PER_DRAIN = 16


@cython.no_gc
@cython.final
@cython.freelist(8)
@cython.internal
cdef class Loan:
    """The GIL guards `leases` and `regions`, so that a release takes no lock."""

    cdef Stage stage
    # Both are None once it is over.
    cdef DeviceBlock block
    cdef Loans loans
    cdef Py_ssize_t leases
    # None, or the driver's sub-buffers that were dropped and may be mapped.
    cdef list regions
    # Those of a fence that came after the last lease, or None.
    cdef list markers
    # None, or a borrowed block that has some of its elements in this memory and in another too.
    cdef DeviceBlock overlapped


@cython.no_gc
@cython.final
@cython.internal
cdef class Loans:
    """Takes each loan through its stages. Every method but `note_use` needs the pool's lock."""

    cdef Inventory inventory
    cdef Tracker tracker
    cdef Fences fences
    # The loans at each stage but the first and the last, oldest first.
    cdef dict mapped, unfenced, fenced, unchecked
    # In check mode, the loans that pyopencl's commands have used since `take_used`. Else None.
    cdef dict used

    def __init__(self, Fences fences, bint is_checked):
        self.fences, self.inventory, self.tracker = fences, fences.inventory, fences.tracker
        self.mapped, self.unfenced, self.fenced, self.unchecked = {}, {}, {}, {}
        self.used = {} if is_checked else None

    cdef Loan add_lease(self, DeviceBlock block):
        """Return the loan of an owned block. If that is new, it becomes one more owner."""
        cdef Loan loan = <Loan>block.loan
        if loan is None:
            loan = block.loan = Loan.__new__(Loan)
            loan.block, loan.loans, block.is_lent = block, self, True
            block.owners += 1
        loan.leases += 1
        loan.markers = None
        if not loan.regions:
            self.move(loan, OUT)
        return loan

    cdef note_use(self, Loan loan, queue_address):
        """Call before a command that uses the loan's block, and is not tracked on it."""
        if self.used is not None:
            self.used[loan] = None
        if self.inventory.sole_queue is None:
            self.fences.order_use(loan.block, queue_address)

    cdef list take_used(self):
        used, self.used = list(self.used), {}
        return used

    cdef advance(self, Loan loan):
        """Call when a lease or another owner has gone, or the device has got further."""
        cdef DeviceBlock block = loan.block
        if block is None:
            return
        # A sub-region may be mapped without the block showing it.
        if (loan.regions and self.has_mapped_region(loan)) or (
            not loan.leases and self.is_mapped(block.memory)
        ):
            self.move(loan, MAPPED)
        elif loan.leases:
            self.move(loan, OUT)
        elif loan.stage == FENCED and self.has_passed(loan):
            block.is_lent = False
            self.end(loan)
        elif block.owners > 1:
            self.move(loan, FENCED if loan.stage == FENCED else UNFENCED)
        elif block.notes is not None:
            self.move(loan, UNCHECKED)
        else:
            self.leave_uses_behind(block)
            self.end(loan)

    cdef move(self, Loan loan, Stage stage):
        if loan.stage == stage:
            return
        if OUT < loan.stage:
            del self.at(loan.stage)[loan]
        if OUT < stage < OVER:
            self.at(stage)[loan] = None
        loan.stage = stage

    cdef dict at(self, Stage stage):
        return (self.mapped, self.unfenced, self.fenced, self.unchecked)[stage - MAPPED]

    cdef end(self, Loan loan):
        cdef DeviceBlock block = loan.block
        self.move(loan, OVER)
        if self.used:
            self.used.pop(loan, None)
        loan.block = loan.loans = loan.markers = loan.overlapped = block.loan = None
        block.was_lent_busy = False
        self.inventory.remove_owner(block)

    cdef leave_uses_behind(self, DeviceBlock block):
        """See to it that the next owner comes after other code's commands."""
        cdef bint counts_commands = self.tracker.traits.counts_commands
        if block.plain_flags or (counts_commands and self.inventory.sole_queue is None):
            is_referenced = block.memory.count(MEM_REFERENCE_COUNT) > 1
            if counts_commands and not is_referenced:
                return
            # C code that has retained it could enqueue after the fence and then release it. The
            # block would look free with that command in flight, so it is never used again.
            block.is_unwanted |= is_referenced and not counts_commands
        self.fences.note_unseen_uses(block)

    cdef bint is_mapped(self, Memory memory) except -1:
        if self.tracker.traits.counts_mappings:
            return memory.count(MEM_MAP_COUNT) > 0
        # A mapping holds a reference, but so may a command. A fence will tell which it was.
        return memory.count(MEM_REFERENCE_COUNT) > 1

    cdef bint has_mapped_region(self, Loan loan) except -1:
        cdef Memory region
        for region in loan.regions[:]:
            if not self.is_mapped(region):
                loan.regions.remove(region)
                region.release_now()
        return bool(loan.regions)

    cdef bint has_passed(self, Loan loan) except -1:
        """Commands ahead of a failed marker may still run."""
        cdef Command marker
        for marker in loan.markers:
            if not self.tracker.retire_up_to(marker) or marker.failure is not None:
                return False
        return True

    cdef review_mapped(self, bint thorough):
        for loan in list(itertools.islice(self.mapped, None if thorough else MAPPED_PER_DRAIN)):
            self.mapped[loan] = self.mapped.pop(loan)
            self.advance(loan)

    cdef review(self):
        """Place the fence that loans wait for, and end those whose fence has ended."""
        cdef Loan loan
        cdef list waiting = list(self.unfenced)
        for loan in list(self.fenced):
            self.advance(loan)
        if not self.tracker.traits.counts_mappings:
            self.review_mapped(True)
            waiting = [*self.unfenced, *[loan for loan in self.mapped if loan.markers is None]]
        markers = self.fences.fence(True) if waiting else None
        for loan in waiting:
            loan.markers = markers
            self.move(loan, FENCED if loan.stage == UNFENCED else MAPPED)

    cdef bint is_ending(self, Loan loan) except -1:
        """Return whether it may be over once the commands in flight have ended."""
        cdef Command marker
        if loan.leases or (loan.stage == MAPPED and self.tracker.traits.counts_mappings):
            return False
        if loan.stage == UNFENCED or loan.markers is None:
            return True
        if loan.stage == FENCED:
            return not any([marker.failure for marker in loan.markers])
        return loan.block.is_in_use() or not all([marker.is_retired for marker in loan.markers])

    cdef int64_t seemingly_mapped_bytes(self) except -1:
        """Return the bytes that count as live, but may come free as commands end."""
        cdef Loan loan
        return sum([
            loan.block.capacity for loan in self.mapped
            if loan.block.owners == 1 and self.is_ending(loan)
        ])

    cdef close(self, Loan loan):
        """A pyopencl object holds its memory by itself, so the pool can simply let go of that."""
        self.fences.note_unseen_uses(loan.block)
        self.tracker.lock.drop_later(loan.regions)
        loan.regions = None
        self.end(loan)
