# Ties a pyopencl buffer or image to a loan. The object itself is of pyopencl's own class.

# Made now, since that runs Python code, which must not happen under a lock.
cdef Layout BYTES = layout_of(0, BYTE)


@cython.final
@cython.no_gc_clear
cdef class Lease(Handle):
    """One lease of a loan. A pyopencl object keeps it as `_clmem_lease`."""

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
        loan.leases -= 1
        if self.region is not None and loan.block is not None:
            loan.regions = (loan.regions or []) + [self.region]
        self.state.returns.release(loan)
        # The sooner a borrowed block's fence is placed, the less else it covers.
        if block.has_handle or self.region is not None:
            wake_worker()
        self.region = None

    cdef hold(self, DeviceBlock block):
        """Needs the lock."""
        self.block, self.loan = block, self.state.loans.add_lease(block)

    cdef void adopt(self, DeviceBlock block) except *:
        """The block has its loan already, with this as the lease."""
        self.loan = <Loan>block.loan
        Handle.adopt(self, block)

    cdef attach(self, wrapper, int64_t size, int flags):
        self.shown_size, self.shown_flags = size, flags
        wrapper._clmem_lease = self
        return wrapper

    cdef object dead_error(self, str subject):
        if not self.is_released:
            return Handle.dead_error(self, subject)
        return ReleasedError(
            self.release_note or f"{subject or 'This lent buffer'} was released. "
            "Use it before release()."
        )


cdef Lease new_lease(engine, PoolState state, Layout layout):
    return <Lease>new_handle(Lease, engine, state, layout, state.main_queue, engine.queue)


cdef Lease lease_of(engine, PoolState state, DeviceBlock block):
    """Return a new lease of all of a lent block. Needs the lock."""
    cdef Lease memory = new_lease(engine, state, BYTES.with_shape(block.nbytes))
    memory.hold(block)
    return memory


cdef Lease another_lease(Lease memory, Layout layout=None):
    """Return one more of the same block, by default with the same layout."""
    cdef Lease other = new_lease(memory._engine, memory.state, layout or memory.layout)
    with memory.state.lock:
        if memory.is_alive():
            other.hold(memory.block)
    return other


cdef inline Lease lease_in(wrapper):
    """Return None unless a pool has lent this pyopencl object's memory."""
    return getattr(wrapper, "_clmem_lease", None)


cdef Lease unreleased_lease_in(wrapper, str subject=""):
    cdef Lease memory = lease_in(wrapper)
    if memory is not None and memory.is_released:
        raise memory.dead_error(subject)
    return memory


cpdef lent_buffer(Lease memory, int flags=0):
    """Return a new pyopencl buffer of all of a lease's bytes."""
    memory.state.require_open()
    cdef tuple address = (<size_t>memory.block.memory.mem,)
    cdef Call call = Call(items_of(address), 1, NULL)
    wrapper = diversion_of(WRAP_MEMORY).proceed(&call)
    return memory.attach(wrapper, memory.layout.nbytes, flags)


cdef release_wrapper(wrapper, Lease memory):
    """The loan outlasts the driver call, so that the block cannot be evicted in between."""
    if not is_forked():
        diversion_of(RELEASE_MEMORY).unwatched(wrapper)
    memory.end()
    memory._engine = memory._pool = None
