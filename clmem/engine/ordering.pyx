"""Reads and writes of a block take effect in call order. Nothing here calls OpenCL."""

cimport cython


cdef inline bint needs_waiting(Command use, Queue queue) noexcept:
    """Return whether a new command on `queue`, which may be None, could overtake `use`."""
    return use is not None and use.event != NULL and not (use.queue is queue and queue.in_order)


cdef list with_command(list commands, Command command):
    if commands is None:
        return [command]
    # The same few commands recur from block to block. Naming one twice does no harm.
    if len(commands) > 8 or command not in commands:
        commands.append(command)
    return commands


@cython.no_gc
cdef class DeviceBlock(Block):
    """One whole driver buffer or image. The pool's lock guards its uses and its place.

    The GIL guards what only its owner sets: its description, stack and notes.
    It stays with its owner while it is spilled, and only its memory goes to another block.
    """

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
            self.readers = [reader for reader in readers if (<Command>reader).event != NULL]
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
        while readers and (<Command>readers[-1]).event == NULL:
            readers.pop()
        for reader in reversed(readers):
            if needs_waiting(<Command>reader, queue):
                return True
        return False

    cdef bint is_in_use(self) noexcept:
        return self.is_used_beyond(None)

    cdef void note_contents(self) noexcept:
        self.is_written = True

    cdef void forget_contents(self) noexcept:
        self.is_written = self.is_lent or self.failure is not None
        self.set_host_copy(None, None)

    cdef void set_memory(self, Memory memory, image) noexcept:
        self.memory, self.image = memory, image

    cdef void replace_memory(self, Memory memory, int64_t start) noexcept:
        self.memory, self.start = memory, start

    cdef void begin_ownership(self, Queue queue, bint is_lent, int64_t guard, int64_t now) noexcept:
        self.owners, self.origin, self.notes, self.taken_at = 1, queue, None, now
        self.is_lent = self.is_written = is_lent
        self.has_handle, self.is_claimed = not is_lent, False
        # Other code expects its contents at offset 0.
        self.start = 0 if is_lent or self.memory.size == self.capacity else guard

    cdef void end_ownership(self) noexcept:
        self.owners = 0

    cdef void set_plain_flags(self, int flags) noexcept:
        self.plain_flags = flags

    cdef void add_owner(self) noexcept:
        self.owners += 1

    cdef void remove_owner(self, bint is_loan) noexcept:
        self.owners -= 1
        self.has_handle &= is_loan

    cdef bint has_handle_alone(self) noexcept:
        return self.owners == 1 and self.has_handle

    cdef void begin_loan(self) noexcept:
        self.is_lent = True

    cdef void end_loan(self) noexcept:
        self.is_lent = False

    cdef void set_unfenced(self, bint is_unfenced) noexcept:
        self.is_unfenced = is_unfenced

    cdef void mark_unwanted(self) noexcept:
        self.is_unwanted = True

    cdef void annotate(self, notes) noexcept:
        self.notes = notes

    cdef void describe(self, owner_type, owner_layout) noexcept:
        self.owner_type, self.owner_layout = owner_type, owner_layout

    cdef void set_stack(self, tuple stack) noexcept:
        self.stack = stack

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
            saver is None or (saver.event == NULL and saver.failure is None)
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

    cdef void note_growth(self) noexcept:
        self.is_growing = True

    cdef void set_claimed(self, bint is_claimed) noexcept:
        self.is_claimed = is_claimed

    cdef DeviceBlock give_up_memory(self, int64_t now):
        """Return an ownerless block with the memory, which must be out of use."""
        cdef DeviceBlock freed = DeviceBlock(self.capacity, self.kind)
        freed.memory, freed.image, freed.nbytes = self.memory, self.image, self.nbytes
        freed.is_tainted, freed.released_at = self.is_tainted, now
        self.memory, self.capacity = None, 0
        self.is_tainted = self.is_claimed = self.is_growing = False
        if self.has_safe_copy():
            self.failure = None
        return freed

    cdef void take_memory(self, DeviceBlock source) noexcept:
        self.memory, self.capacity = source.memory, source.capacity
        source.memory = None
