# Reads and writes of a block take effect in call order. Nothing here calls OpenCL.

cdef inline bint needs_waiting(Command use, Queue queue) noexcept:
    """Return whether a new command on `queue`, which may be None, could overtake `use`."""
    return use is not None and not (use.is_retired or (use.queue is queue and queue.in_order))


cdef list with_command(list commands, Command command):
    if commands is None:
        return [command]
    # The same few commands recur from block to block. Naming one twice does no harm.
    if len(commands) > 8 or command not in commands:
        commands.append(command)
    return commands


@cython.no_gc
@cython.final
cdef class DeviceBlock(Block):
    """One whole driver buffer or image. The pool's lock guards its uses and its free list.

    The GIL guards what only its owner sets: its description, stack and notes.
    It stays with its owner while it is spilled, and only its memory goes to another block.
    """

    # None once it has gone back to the driver, and while it is spilled. Then its capacity is 0.
    cdef Memory memory
    # The ImageType of an image.
    cdef object image
    # Where the contents begin: past the front guard in check mode, else 0.
    cdef int64_t start

    # Its handle, its loan, and each copy from it that another pool is about to enqueue.
    cdef Py_ssize_t owners
    cdef bint has_handle
    # None, or its Loan.
    cdef object loan
    # None, or those of its handle and its views that are borrowed now.
    cdef tuple borrows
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
    # Whether it had uses when it was lent, which only the queues known then were put behind.
    cdef bint was_lent_busy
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

    def __cinit__(self):
        self.readers = []

    cdef list add_dependencies(self, list after, Queue queue, bint is_write):
        """Return `after`, which may be None, with what a command on `queue` must wait for."""
        if needs_waiting(self.writer, queue):
            after = with_command(after, self.writer)
        if is_write:
            for reader in self.readers:
                if needs_waiting(<Command>reader, queue):
                    after = with_command(after, <Command>reader)
        return after

    cdef note_write(self, Command command):
        self.writer = command
        if self.readers:
            del self.readers[:]

    cdef note_read(self, Command command):
        cdef list readers = self.readers
        cdef Py_ssize_t index
        if command.queue.in_order:
            # There the newest reader stands for all earlier ones.
            for index in range(max(0, len(readers) - 8), len(readers)):
                if (<Command>readers[index]).queue is command.queue:
                    readers[index] = command
                    return
        if len(readers) > self.prune_above:
            self.readers = [reader for reader in readers if not (<Command>reader).is_retired]
            self.prune_above = 2 * len(self.readers) + 8
        self.readers.append(command)

    cdef void note_failure(self, str failure, bint is_write) noexcept:
        self.is_tainted = True
        if is_write:
            self.failure = failure

    cdef str present_failure(self):
        """Return why the owner's contents are lost. What an earlier owner lost is no loss."""
        if self.failure is not None and not (self.is_written or self.is_in_use()):
            self.failure = None
        return self.failure

    cdef bint is_used_beyond(self, Queue queue) noexcept:
        """Return whether a new command on `queue` would need a wait list."""
        cdef list readers = self.readers
        if needs_waiting(self.writer, queue):
            return True
        # Newest first, since those end last. Shedding on the way keeps this amortized O(1).
        while readers and (<Command>readers[-1]).is_retired:
            readers.pop()
        for reader in reversed(readers):
            if needs_waiting(<Command>reader, queue):
                return True
        return False

    cdef bint is_in_use(self) noexcept:
        return self.is_used_beyond(None)

    cdef void forget_contents(self) noexcept:
        self.is_written = self.is_lent or self.failure is not None
        self.set_host_copy(None, None)

    cdef void begin_ownership(self, Queue queue, bint is_lent, int64_t guard, int64_t now) noexcept:
        self.origin, self.notes, self.taken_at = queue, None, now
        self.is_lent = self.is_written = is_lent
        self.owners = self.has_handle = not is_lent
        self.is_claimed, self.borrows = False, None
        # Other code expects its contents at offset 0.
        self.start = 0 if is_lent or self.memory.size == self.capacity else guard

    cdef bint has_handle_alone(self) noexcept:
        return self.owners == 1 and self.has_handle

    cdef tuple holding(self):
        """Return the owner's class and layout, the bytes that it asked for, the capacity (0 if
        spilled), whether other code has the memory, and the call stack.
        """
        return (
            self.owner_type, self.owner_layout, self.nbytes, self.capacity, self.is_lent, self.stack
        )

    cdef void set_host_copy(self, array, Command saver) noexcept:
        self.host_copy, self.saver = array, saver

    cdef bint has_safe_copy(self) noexcept:
        cdef Command saver = self.saver
        return self.host_copy is not None and (
            saver is None or (saver.is_retired and saver.failure is None)
        )

    cdef bint needs_saving(self) noexcept:
        """Return whether the memory holds anything of worth that no host copy has or will get."""
        if self.host_copy is not None:
            return self.saver is not None and self.saver.failure is not None
        # Check mode's guards and poison count too.
        return self.present_failure() is None and (self.is_written or self.notes is not None)

    cdef bint is_absent(self) noexcept:
        """Return whether it is spilled, or its copy back to the device has failed."""
        return not self.capacity or (
            self.failure is not None and self.has_safe_copy() and not self.is_in_use()
        )

    cdef void trade_memory(self, DeviceBlock other) noexcept:
        self.memory, other.memory = other.memory, self.memory
        self.capacity, other.capacity = other.capacity, self.capacity
        self.is_tainted, other.is_tainted = other.is_tainted, self.is_tainted


@cython.no_gc
cdef class BlockKeeper:
    """Has the free blocks, and is told when a use of one has ended."""

    cdef file(self, DeviceBlock block):
        raise NotImplementedError
