# Learns when other code has finished with a block: its mappings are gone, and its commands over.
#
# The markers that tell are not tracked as commands, so nothing waits for them: not even `finish`,
# which would then wait for other code's work.

cdef cl_int status_of_all(list markers) except? -1:
    """Return 0 if all have completed, else the status of one that has failed or has yet to end."""
    cdef Event marker
    cdef cl_int status
    for marker in markers:
        status = status_despite_reset(marker, status_of(marker.event))
        status = status or synchronize(1, &marker.event)
        if status:
            return status
    return 0


@cython.no_gc
@cython.final
cdef class LoanWatch:
    """Every method needs the pool's lock."""

    # The very dictionary that `Returns` keeps.
    cdef dict known_queues
    cdef Traits traits
    # For each block that was borrowed and is its handle's alone again: markers behind the
    # borrower's commands, and whether it was mapped then. None until there are markers.
    cdef dict ended
    # With no map count, a returned block that looks mapped may only be busy. For each, the markers
    # that will tell.
    cdef dict seemingly_mapped

    def __init__(self, dict known_queues, Traits traits):
        self.known_queues, self.traits = known_queues, traits
        self.ended, self.seemingly_mapped = {}, {}

    cdef bint is_mapped(self, Memory memory) except -1:
        if self.traits.counts_mappings:
            return memory.count(MEM_MAP_COUNT) > 0
        # A mapping holds a reference, but so may a command.
        return memory.count(MEM_REFERENCE_COUNT) > 1

    cdef note_return(self, DeviceBlock block):
        self.seemingly_mapped.pop(block, None)

    cdef note_last_loan(self, DeviceBlock block):
        self.ended[block] = None

    cdef review(self, list mapped):
        """Look at the returned blocks that are `mapped`, and at those whose loans have ended."""
        cdef list markers = None
        for block in () if self.traits.counts_mappings else mapped:
            if block not in self.seemingly_mapped:
                markers = markers or self.mark_queues()
                self.seemingly_mapped[block] = markers
        for block in list(self.ended) if self.ended else ():
            markers = self.review_block(block, markers)

    cdef review_before_release(self, DeviceBlock block):
        if self.ended.get(block) is not None:
            self.review_block(block, None)

    cdef list review_block(self, DeviceBlock block, list markers):
        """`markers` are new ones if there are any yet. Return them, made if they were needed."""
        fence = self.ended[block]
        if not (block.is_lent and block.has_handle_alone()):
            del self.ended[block]
        elif fence is None or (fence[1] and not self.is_mapped(block.memory)):
            is_mapped = self.is_mapped(block.memory)
            markers = markers or self.mark_queues()
            self.ended[block] = markers, is_mapped
        elif not fence[1]:
            status = status_of_all(fence[0])
            if status <= 0:
                del self.ended[block]
            if status == 0:  # Commands ahead of a failed marker may still run.
                block.is_lent = False
        return markers

    cdef list mark_queues(self):
        cdef list markers = []
        cdef Queue queue
        for queue in self.known_queues.values():
            markers.append(new_marker(queue.queue, &self.traits))
            check(api.Flush(queue.queue), "clFlush")
        return markers

    cdef bint is_ending(self, DeviceBlock block) except -1:
        """Return whether a lent block may be clmem's alone once commands in flight have ended."""
        if block not in self.ended or not block.has_handle_alone():
            return False
        fence = self.ended[block]
        if fence is None or not fence[1]:
            return True
        if self.traits.counts_mappings:
            return False
        return block.is_in_use() or status_of_all(fence[0]) > 0

    cdef int64_t seemingly_mapped_bytes(self) except -1:
        """Return the bytes that count as live, but may come free as commands end."""
        return sum([
            (<DeviceBlock>block).capacity for block, markers in self.seemingly_mapped.items()
            if status_of_all(markers) > 0
        ])

    cdef close(self):
        self.ended, self.seemingly_mapped = {}, {}
