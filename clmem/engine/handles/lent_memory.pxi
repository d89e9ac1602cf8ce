# Ties a pyopencl buffer or image to a loan. The object itself is of pyopencl's own class.


@cython.final
@cython.no_gc_clear
cdef class LentMemory(Handle):
    """One holder of a loan. A pyopencl object keeps it as `_clmem_memory`."""

    cdef Loan loan
    # What the pyopencl buffer reports in place of the block's. Flags of 0 leave them to the driver.
    cdef int64_t shown_size
    cdef int shown_flags
    # The driver's sub-buffer, if the pyopencl buffer is one.
    cdef Memory region

    def __dealloc__(self):
        self.end()

    cdef end(self):
        cdef Loan loan = self.loan
        cdef DeviceBlock block = self.block
        self.is_released, self.block, self.loan = True, None, None
        if loan is None:
            return
        loan.holders -= 1
        if self.region is not None and loan.block is not None:
            loan.regions = (loan.regions or []) + [self.region]
        self.state.returns.release(loan)
        # The sooner a borrowed block's fence is placed, the less else it covers.
        if block.has_handle or self.region is not None:
            wake_worker()
        self.region = None

    cdef hold(self, DeviceBlock block):
        """Needs the lock."""
        self.block, self.loan = block, self.state.loans.add_holder(block)

    cdef void adopt(self, DeviceBlock block) except *:
        """The block has its loan already, with this as the holder."""
        self.loan = <Loan>block.loan
        Handle.adopt(self, block)

    cdef attach(self, wrapper, int64_t size, int flags):
        self.shown_size, self.shown_flags = size, flags
        wrapper._clmem_memory = self
        return wrapper

    cdef object dead_error(self, str subject):
        if not self.is_released:
            return Handle.dead_error(self, subject)
        return ReleasedError(
            self.release_note or f"{subject or 'This lent buffer'} was released. "
            "Use it before release()."
        )


cdef LentMemory new_holder(engine, PoolState state, Layout layout):
    return <LentMemory>new_handle(LentMemory, engine, state, layout, state.main_queue, engine.queue)


cdef LentMemory holder_of(engine, PoolState state, DeviceBlock block):
    """Return a new holder of all of a lent block. Needs the lock, and that `BYTE` has a layout."""
    cdef LentMemory memory = new_holder(engine, state, layout_of(block.nbytes, BYTE))
    memory.hold(block)
    return memory


cdef inline LentMemory lent_memory_of(wrapper):
    """Return None unless a pool has lent this pyopencl object's memory."""
    return getattr(wrapper, "_clmem_memory", None)


cdef LentMemory unreleased_memory_of(wrapper, str subject=""):
    cdef LentMemory memory = lent_memory_of(wrapper)
    if memory is not None and memory.is_released:
        raise memory.dead_error(subject)
    return memory


cpdef lent_buffer(LentMemory memory, int flags=0):
    """Return a new pyopencl buffer of all of a holder's bytes."""
    memory.state.require_open()
    cdef tuple address = (<size_t>memory.block.memory.mem,)
    cdef Call call = Call(items_of(address), 1, NULL)
    wrapper = (<Diversion>diversions[WRAP_MEMORY]).proceed(&call)
    return memory.attach(wrapper, memory.layout.nbytes, flags)


cdef release_wrapper(wrapper, LentMemory memory):
    """The loan outlasts the driver call, so that the block cannot be evicted in between."""
    if not is_forked():
        diversion_of(RELEASE_MEMORY).unwatched(wrapper)
    memory.end()
    memory._engine = memory._pool = None
