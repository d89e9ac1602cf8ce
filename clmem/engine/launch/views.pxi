# Decides which of a launch's views the kernel gets where they lie, and which as temporaries.

cdef Operation with_temporaries(Operation launch, keep):
    """Return the launch itself, or a sequence that has it between copies to and from temporaries.

    A temporary is filled even for an output, of which the kernel may write only a part.
    """
    cdef list indirect = indirect_operands(launch)
    if indirect is None:
        return launch
    cdef list fills = [], rest = [launch], alike
    cdef Operand operand
    cdef Handle view, temporary
    cdef bint is_written
    while indirect:
        operand = indirect[0]
        view, subject = operand.handle, operand.subject
        temporary = temporary_for(view, launch.queue)
        fills.append(new_copy(temporary, view, launch.queue, launch.gates, keep, subject))
        alike = [each for each in indirect if are_identical(view, (<Operand>each).handle)]
        is_written = False
        for operand in alike or [operand]:  # There is none if the view has just been released.
            indirect.remove(operand)
            operand.redirect(temporary)
            is_written |= operand.is_written
        if is_written:
            rest.append(new_copy(view, temporary, launch.queue, launch.gates, keep, subject))
    cdef Operation whole = new_sequence(fills, rest)
    whole.returns_event = launch.returns_event
    return whole


cdef list indirect_operands(Operation launch):
    """Return the operands that need a temporary, or None. Refuse those whose result would race."""
    cdef list indirect = None
    cdef Operand operand = launch.first, other
    cdef bint is_indirect
    while operand is not None:
        is_indirect, other = not is_reachable(operand.handle), launch.first
        while other is not None:
            if other is not operand and must_part(operand, other):
                # NVIDIA crashes on sub-buffers that overlap, so only the largest stays in place.
                is_indirect |= is_smaller(operand.handle, other.handle)
            other = other.next
        if is_indirect:
            indirect = [operand] if indirect is None else indirect + [operand]
        operand = operand.next
    return indirect


cdef bint is_reachable(Handle handle) noexcept:
    """Return whether a buffer or a sub-buffer can be the pointer to it."""
    if not handle.layout.nbytes:
        return True
    return not handle.is_strided() and not (handle.offset and (
        handle.offset % handle.state.traits.alignment or not handle.state.traits.makes_sub_buffers
    ))


cdef bint is_smaller(Handle first, Handle second) except -1:
    return is_reachable(second) and (
        (first.layout.nbytes, first.offset) < (second.layout.nbytes, second.offset)
    )


cdef bint must_part(Operand first, Operand second) except -1:
    """Return whether two operands are different views within each other's span."""
    cdef Handle a = first.handle, b = second.handle
    if not (a.shares_block_with(b) and a.span_meets(b)) or are_identical(a, b):
        return False
    # A pyopencl buffer is one pointer with the arrays at its start.
    if not (a.offset or b.offset or a.is_strided() or b.is_strided()) and (a.is_raw or b.is_raw):
        return False
    if (first.is_written or second.is_written) and overlap(
        a.geometry(), b.geometry(), b.offset - a.offset
    ):
        raise ArgumentError(
            f"{first.subject} and {second.subject.partition(': ')[2]} are different views that "
            "overlap, and the kernel may write one. Pass a copy() of the input, or the whole "
            "buffer and offsets. If the kernel only reads both, declare them const."
        )
    return True


cdef bint are_identical(Handle first, Handle second) except -1:
    """Return whether two handles have the same bytes in the same order, whatever their shapes."""
    cdef Walk one, other
    if first.offset != second.offset or not first.shares_block_with(second):
        return False
    if not (first.is_strided() or second.is_strided()):
        return first.extent() == second.extent()
    walk_bytes(&one, first.layout, first.strides, None)
    walk_bytes(&other, second.layout, second.strides, None)
    return one.axis_count == other.axis_count and (
        memcmp(one.axes, other.axes, one.axis_count * sizeof(Axis)) == 0
    )
