# The whole operations on which Python plans which live blocks to move, and moves them.


@cython.final
@cython.no_gc
cdef class Mover:
    """Other threads go on between its calls, so a move looks at each block again."""

    cdef PoolState state

    def __init__(self, PoolState state not None):
        self.state = state

    def demand_of(self, Operation operation not None):
        """Return the bytes of all of a command's blocks, and of those that are spilled."""
        cdef DeviceBlock block
        cdef int64_t total = 0, spilled = 0
        for block in operation.blocks():
            total += least_capacity(block)
            spilled += 0 if block.capacity else least_capacity(block)
        return total, spilled

    def operand_bytes(self, Operation operation not None):
        """Return the bytes that a command uses, in the pool's memory or any other."""
        cdef Operand operand = operation.first
        nbytes = 0
        while operand is not None:
            nbytes, operand = nbytes + operand.nbytes, operand.next
        return nbytes

    def blocks_of(self, Operation operation):
        return set() if operation is None else operation.blocks()

    def restore_and_enqueue(self, Operation operation not None):
        """Return whether there was room for the command's blocks, so that it is enqueued now."""
        return restore_and_enqueue(operation)

    def is_releasing(self):
        """Return whether memory that is off the books has yet to go back to the driver."""
        return self.state.inventory.discarded_bytes > 0

    def stalled_bytes(self, double seconds):
        """Return the pending bytes on queues that have stalled this long, or None if none has."""
        with self.state.lock:
            stalled = self.state.tracker.stalled_queues(seconds)
            return self.state.allocator.bytes_held_back(stalled) if stalled else None

    def describe(self, blocks):
        """Return the fields of a `Movable` for those of the blocks that can move. None is all."""
        with self.state.lock:
            blocks = self.state.inventory.blocks if blocks is None else blocks
            return [self.row(block) for block in blocks if self.can_move(block)]

    def least_recently_used(self, int64_t nbytes, set kept not None):
        """Describe the blocks that are not `kept`, until those that are ready have `nbytes`."""
        cdef DeviceBlock block
        cdef list rows = []
        with self.state.lock:
            for block in self.state.inventory.by_use:
                if nbytes <= 0:
                    break
                if block not in kept and self.can_move(block):
                    rows.append(self.row(block))
                    nbytes -= block.capacity if is_ready_to_move(self.state, block) else 0
        return rows

    def claim(self, list blocks not None):
        """Make new commands on the blocks wait their turn, so that the blocks can be spilled."""
        cdef DeviceBlock block
        for block in blocks:
            block.is_claimed = block.capacity != 0

    def spill(self, blocks, next_blocks):
        spill_blocks(self.state, list(blocks), list(next_blocks))

    def refit(self, DeviceBlock block not None):
        refit(self.state, block)

    cdef bint can_move(self, DeviceBlock block) except -1:
        """Return whether it can now, or once the commands in flight have ended."""
        # Other code holds the memory of a lent block, so only clmem's own handles follow a move.
        return block.owners and block.capacity and (
            block.loan is None or (block.has_handle and self.state.loans.is_ending(block.loan))
        )

    cdef tuple row(self, DeviceBlock block):
        return (
            block, is_ready_to_move(self.state, block), block.capacity - least_capacity(block),
            not block.is_written and block.notes is None,
        )
