cimport cython
from libc.stdint cimport int64_t

from .blocks cimport Block
from .opencl cimport Memory
from .queues cimport Command, Queue


@cython.final
cdef class DeviceBlock(Block):
    # None once it has gone back to the driver, and while it is spilled. Then its capacity is 0.
    cdef Memory memory
    # The ImageType of an image.
    cdef object image
    # Where the contents begin: past the front guard in check mode, else 0.
    cdef int64_t start

    # The handle that it was allocated for, and the loans of it.
    cdef Py_ssize_t owners
    # Whether one of them is a tracked handle, and not a loan.
    cdef bint has_handle
    # The queue that it was allocated for.
    cdef Queue origin
    # For reports: that handle's class and layout, the count of allocations when it got the block,
    # the call stack if the pool tracks, and check mode's notes.
    cdef object owner_type
    cdef object owner_layout
    cdef int64_t taken_at
    cdef tuple stack
    cdef object notes
    # Whether the present owner has written to it.
    cdef bint is_written
    # Whether code outside clmem may be using the memory.
    cdef bint is_lent
    # If it was last lent as a plain buffer, that one's memory flags. Otherwise 0.
    cdef int plain_flags
    # Whether unseen commands may be using it, with no marker behind those commands yet.
    cdef bint is_unfenced
    # Whether it goes back to the driver once it is out of use.
    cdef bint is_unwanted

    # Uses. They outlive owners: that is what orders a new owner after the old one.
    cdef Command writer
    cdef list readers
    cdef Py_ssize_t prune_above
    # Why the contents are worthless, if they are.
    cdef str failure
    # A failed command used it, so it is never recycled.
    cdef bint is_tainted

    # An array of the bytes that the memory holds, or held before it was spilled. It never changes:
    # a write drops it. `saver` is the command that fills it, if one does.
    cdef object host_copy
    cdef Command saver
    # Whether a waiting request means to spill it, so that new commands on it should wait as well.
    cdef bint is_claimed
    # Whether it has grown while spilled, and so should come back with room to grow further.
    cdef bint is_growing

    cdef list add_dependencies(self, list after, Queue queue, bint is_write)
    cdef note_write(self, Command command)
    cdef note_read(self, Command command)
    cdef void note_failure(self, str failure, bint is_write) noexcept
    cdef str present_failure(self)
    cdef bint is_used_beyond(self, Queue queue) noexcept
    cdef bint is_in_use(self) noexcept
    cdef void note_contents(self) noexcept
    cdef void forget_contents(self) noexcept
    cdef void set_memory(self, Memory memory, image) noexcept
    cdef void replace_memory(self, Memory memory, int64_t start) noexcept
    cdef void begin_ownership(self, Queue queue, bint is_lent, int64_t guard, int64_t now) noexcept
    cdef void end_ownership(self) noexcept
    cdef void set_plain_flags(self, int flags) noexcept
    cdef void add_owner(self) noexcept
    cdef void remove_owner(self, bint is_loan) noexcept
    cdef bint has_handle_alone(self) noexcept
    cdef void begin_loan(self) noexcept
    cdef void end_loan(self) noexcept
    cdef void set_unfenced(self, bint is_unfenced) noexcept
    cdef void mark_unwanted(self) noexcept
    cdef void annotate(self, notes) noexcept
    cdef void describe(self, owner_type, owner_layout) noexcept
    cdef void set_stack(self, tuple stack) noexcept
    cdef tuple holding(self)

    cdef void set_host_copy(self, array, Command saver) noexcept
    cdef bint has_safe_copy(self) noexcept
    cdef bint needs_saving(self) noexcept
    cdef bint is_absent(self) noexcept
    cdef void note_growth(self) noexcept
    cdef void set_claimed(self, bint is_claimed) noexcept
    cdef DeviceBlock give_up_memory(self, int64_t now)
    cdef void take_memory(self, DeviceBlock source) noexcept
