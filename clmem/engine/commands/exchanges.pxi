# Keeps a borrowed block's commands in call order: the borrower's, and clmem's own between them.

# Another thread may end a borrow, or close its pool, at any step.
cdef object UNLESS_ENDED = contextlib.suppress(ReleasedError)


@cython.internal
cdef class OpenBorrow:
    """Each step enqueues commands, and does not wait for them."""

    cdef take(self):
        """Count the borrower's commands so far as a write of the memory that it was given."""
        raise NotImplementedError

    cdef merge(self):
        """Bring that memory and the buffer up to date with each other, if they are not the same."""
        raise NotImplementedError

    cdef give(self):
        """Put the borrower's later commands behind all that."""
        raise NotImplementedError


cdef exchange(DeviceBlock block):
    cdef OpenBorrow borrow
    cdef tuple borrows = block.borrows or ()
    for borrow in borrows:
        with UNLESS_ENDED:
            borrow.take()
    # The second pass gives each temporary what the later ones have just given the block.
    for borrow in borrows + borrows[:-1]:
        with UNLESS_ENDED:
            borrow.merge()
    for borrow in borrows:
        with UNLESS_ENDED:
            borrow.give()


cdef bint is_borrowed(Handle handle) noexcept:
    cdef DeviceBlock block = handle.live_block()
    return block is not None and block.borrows is not None


cdef note_use(Loan loan, cl_queue queue):
    """Call before a command on lent memory, which is not tracked on the block."""
    if loan is None or loan.loans is None:
        return
    loan.loans.note_use(loan, <size_t>queue)
    if loan.overlapped is not None and len(loan.overlapped.borrows or ()) > 1:
        exchange(loan.overlapped)
