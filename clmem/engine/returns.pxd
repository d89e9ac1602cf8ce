cimport cython
from libc.stdint cimport int64_t

from .inventory cimport Inventory
from .loan_watch cimport LoanWatch
from .ordering cimport DeviceBlock
from .queues cimport Queue
from .tracker cimport Tracker


@cython.final
cdef class Returns:
    cdef Inventory inventory
    cdef Tracker tracker
    cdef bint is_simulator
    cdef bint counts_commands
    # One entry for each ownership that has ended: a block or, for a loan of a borrowed block or of
    # a sub-region, the block and that region or None.
    # The GIL guards this, so that a release takes no lock.
    # Only the first `release_count` are used, which spares a loop the resizing.
    cdef list released
    cdef Py_ssize_t release_count
    # Entries whose memory is still mapped into the host.
    cdef list mapped
    cdef LoanWatch watch
    # Returned lent blocks that check mode has yet to look at.
    cdef list unchecked
    # The queues on which other code may use lent buffers, by address.
    cdef dict known_queues
    cdef Py_ssize_t review_above
    # Forgotten queues, to release once no lock is held.
    cdef list forgotten
    cdef list unfenced
    cdef bint has_lent
    cdef bint is_closed
    # Whether the worker has asked to hear of the next release.
    cdef bint is_awaited
    # The count of allocations when it last asked.
    cdef int64_t asked_at

    cdef release(self, entry)
    cdef bint await_release(self) noexcept
    cdef push(self, entry)
    cdef drain(self, bint thorough=*)
    cdef end_ownership(self, entry)
    cdef note_checked(self)
    cdef bint is_unreferenced(self, DeviceBlock block) except -1
    cdef review_loans(self)
    cdef void note_loan(self, DeviceBlock block) noexcept
    cdef note_unseen_uses(self, DeviceBlock block)
    cdef fence(self, bint always=*)
    cdef order_behind(self, DeviceBlock block)
    cdef Queue learn_queue(self, address)
    cdef forget_dropped_queues(self)
    cdef forget_all_queues(self)
    cdef note_queues(self)
    cdef close(self)
