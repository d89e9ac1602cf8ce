cimport cython
from libc.stdint cimport int64_t

from .blocks cimport Block
from .opencl cimport Memory
from .queues cimport Command, Queue


@cython.final
cdef class DeviceBlock(Block):
    # None once it has gone back to the driver.
    cdef Memory memory
    # Where the contents begin: past the front guard in check mode, else 0.
    cdef int64_t start

    # The handle that it was allocated for, and the loans of it.
    cdef Py_ssize_t owners
    # The queue that it was allocated for.
    cdef Queue origin
    # For reports: that handle's class and layout, and check mode's notes on it.
    cdef object owner_type
    cdef object owner_layout
    cdef object notes
    # Whether the present owner has written to it.
    cdef bint is_written
    # Whether code outside clmem has had the memory since the block was handed out.
    cdef bint is_lent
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

    cdef list add_dependencies(self, list after, Queue queue, bint is_write)
    cdef note_write(self, Command command)
    cdef note_read(self, Command command)
    cdef void note_failure(self, str failure, bint is_write) noexcept
    cdef str present_failure(self)
    cdef bint is_used_beyond(self, Queue queue) noexcept
    cdef bint is_in_use(self) noexcept
    cdef void note_loss(self, str failure) noexcept
    cdef void note_contents(self) noexcept
    cdef void forget_contents(self) noexcept
    cdef void replace_memory(self, Memory memory, int64_t start) noexcept
    cdef void begin_ownership(self, Queue queue, bint is_lent, int64_t guard) noexcept
    cdef void add_owner(self) noexcept
    cdef void annotate(self, notes) noexcept
    cdef void describe(self, owner_type, owner_layout) noexcept
