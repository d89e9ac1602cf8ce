# The sub-buffers by which a kernel gets a part of a buffer. They exist for one launch.


@cython.final
@cython.no_gc
cdef class SubBuffers:
    # The operands that need one. A buffer and a sub-buffer of it must not meet in one launch, so
    # all others in their buffers get one too.
    cdef list cut
    # Each as a `Memory`, with the operand that it was made for.
    cdef list made

    cdef cl_mem memory_for(self, Operand operand) except? NULL:
        cdef Operand other
        cdef Memory memory
        for memory, other in self.made:
            if other.mem == operand.mem and other.start == operand.start:
                if other.nbytes == operand.nbytes:
                    return memory.mem
        for other in self.cut:
            if other.mem == operand.mem:
                memory = sub_buffer_of(operand)
                self.made.append((memory, operand))
                return memory.mem
        return operand.mem

    cdef release_now(self):
        for memory, _ in self.made:
            (<Memory>memory).release_now()


cdef SubBuffers plan_sub_buffers(Operand operand, tuple slots):
    """Take a chain of located operands. Return None if each can be passed as its whole buffer."""
    cdef SubBuffers planned = None
    cdef size_t size, most
    while operand is not None:
        size, most = 0, (<Slot>slots[operand.position]).most_bytes
        if most and operand.nbytes:
            query_memory(operand.mem, MEM_SIZE, sizeof(size), &size)
        if operand.start or size > max(most, <size_t>operand.nbytes):
            if planned is None:
                planned = SubBuffers.__new__(SubBuffers)
                planned.cut, planned.made = [], []
            planned.cut.append(operand)
        operand = operand.next
    return planned


cdef Memory sub_buffer_of(Operand operand):
    cdef Memory memory = Memory.__new__(Memory)
    cdef cl_mem parent = NULL
    cdef cl_int code = 0
    cdef size_t region[2]
    region[0], region[1] = 0, operand.nbytes
    if operand.block is None:
        # Sub-buffers don't nest, so one of a sub-buffer is cut from its parent.
        query_memory(operand.mem, MEM_PARENT, sizeof(parent), &parent)
        query_memory(operand.mem, MEM_OFFSET, sizeof(size_t), region)
    region[0] += operand.start
    memory.mem = api.CreateSubBuffer(
        operand.mem if parent == NULL else parent, 0, SUB_BUFFER_REGION, region, &code
    )
    check(code, "clCreateSubBuffer")
    return memory
