from .inventory cimport Inventory
from .opencl cimport Memory
from .ordering cimport DeviceBlock
from .queues cimport Queue
from .tracker cimport Tracker


cdef class Returns:
    cdef Inventory inventory
    cdef Tracker tracker
    cdef bint is_simulator
    # One entry for each ownership that has ended: a block, or a block and a sub-region of it.
    # The GIL guards this, so that a release takes no lock.
    cdef list released
    # Entries whose memory is still mapped into the host.
    cdef list mapped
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

    cdef void release(self, entry) except *
    cdef void drain(self, bint thorough=*) except *
    cdef void end_ownership(self, entry) except *
    cdef bint is_mapped(self, Memory memory) except -1
    cdef void note_loan(self, DeviceBlock block) noexcept
    cdef void note_unseen_uses(self, DeviceBlock block) except *
    cdef void fence(self, bint always=*) except *
    cdef void hold_back(self, DeviceBlock block) except *
    cdef Queue learn_queue(self, address)
    cdef void forget_dropped_queues(self) except *
    cdef void note_queues(self) except *
    cdef void close(self) except *
