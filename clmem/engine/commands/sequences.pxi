# Operations that go through temporaries, and take effect as one.

cdef class Temporary(Handle):
    """Its block returns when the operation that uses it is dropped."""


cpdef Handle temporary_for(Handle handle, queue):
    """Return new memory with no gaps for the elements of `handle`, by default on its queue."""
    cdef Layout layout = handle.layout
    queue = handle.queue_wrapper if queue is None else queue
    try:
        return handle._engine.allocate(Temporary, layout.shape, layout.dtype, queue)
    except OutOfMemoryError as error:
        error.args = (f"This call needs a temporary for a view or a copy of {layout}. {error}",)
        raise


@cython.no_gc
@cython.final
cdef class Sequence(Operation):
    """Enqueues its steps in order under one hold of the lock, so no other call comes between.

    Its operands are those of all its steps, and its event is the last one's.
    """

    cdef list steps
    # How many are enqueued, and how many at the front only fill temporaries.
    cdef Py_ssize_t done
    cdef Py_ssize_t leading

    cdef Operand locate(self):
        cdef Operand changed
        for step in self.steps:
            changed = (<Operation>step).locate()
            if changed is not None:
                return changed
        return Operation.locate(self)

    cdef enqueue_located(self):
        cdef Operation step
        # After a refusal the temporaries may be stale. But no other step may run twice.
        if self.done <= self.leading:
            self.done = 0
        while self.done < len(self.steps):
            step = self.steps[self.done]
            step.command = self.command
            step.returns_event = self.returns_event and self.done == len(self.steps) - 1
            step.enqueue_located()
            self.command, self.event = step.command, step.event
            self.done += 1


cdef Sequence new_sequence(list fills, list rest):
    """Return a sequence of the copies that fill temporaries, and then of the other steps."""
    cdef Sequence sequence = Sequence.__new__(Sequence)
    cdef Operation step = rest[0]
    cdef Operand operand
    sequence.begin(step.state, step.queue, step.gates)
    sequence.steps, sequence.leading = fills + rest, len(fills)
    for step in sequence.steps:
        operand = step.first
        while operand is not None:
            sequence.use(operand.handle, operand.layout, operand.is_written, operand.subject)
            operand = operand.next
    return sequence
