# Makes the other ways to a lent block hold it too: sub-regions, images and second wrappers.

cdef int ANY_ACCESS = cl.mem_flags.READ_WRITE | cl.mem_flags.READ_ONLY | cl.mem_flags.WRITE_ONLY


cdef object parent_of(wrapper):
    return diversion_of(QUERY_MEMORY).unwatched(wrapper, MEM_PARENT)


cdef require_within(str routine, end, size):
    """The driver knows only where the block ends."""
    if end > size:
        raise invalid_value(routine, f"it needs {end} bytes of a buffer of {size}")


cdef object follow_alias(wrapper):
    """Return a new pyopencl object, which now holds the block behind it if that is lent."""
    if not isinstance(wrapper, MemoryHolder) or is_forked():
        return wrapper
    root, parent = wrapper, parent_of(wrapper)
    while parent is not None:
        root, parent = parent, parent_of(parent)
    cdef Lease memory = lease_at(address_of(root))
    if memory is None:
        return wrapper
    if root is wrapper:
        return memory.attach(wrapper, memory.layout.nbytes, memory.block.plain_flags)
    if isinstance(wrapper, PyopenclBuffer):
        memory.region = retain_memory(address_of(wrapper))
    else:
        rows = (max(wrapper.height, 1) - 1) * wrapper.row_pitch
        require_within("clCreateImage", rows + wrapper.width * wrapper.element_size, memory.nbytes)
    return memory.attach(wrapper, size_of(wrapper), 0)


cdef Lease lease_at(cl_mem mem):
    cdef PoolState state
    cdef DeviceBlock block
    for state in lending_states():
        engine = state.engine()
        with state.lock:
            for block in state.inventory.blocks if engine is not None else ():
                if block.loan is not None and block.memory.mem == mem:
                    return lease_of(engine, state, block)
    return None


def cut_region(wrapper, origin, size, flags=0):
    """Do for a lent buffer what pyopencl's ``get_sub_region`` does."""
    cdef Lease whole = unreleased_lease_in(wrapper), part
    cdef int own = whole.shown_flags & ANY_ACCESS, asked = flags & ANY_ACCESS
    origin, size = PyNumber_Index(origin), PyNumber_Index(size)
    if asked and own not in (0, READ_WRITE, asked):
        raise RegionError("A sub-region cannot have an access flag that its buffer lacks.")
    if not 0 <= origin <= origin + size <= whole.shown_size:
        raise RegionError(
            f"A sub-region of {size} bytes at {origin} leaves the buffer of {whole.shown_size}."
        )
    whole.state.drain()  # NVIDIA crashes if overlapping sub-regions are held together.
    region = diversion_of(CUT_REGION).unwatched(wrapper, origin, size, flags)
    part = another_lease(whole)
    part.region = retain_memory(address_of(region))
    inherited = whole.shown_flags & ~ANY_ACCESS if asked else whole.shown_flags
    return part.attach(region, size, flags | inherited if whole.shown_flags else 0)


def slice_region(wrapper, span):
    size = unreleased_lease_in(wrapper).shown_size
    start, stop, step = span.indices(size) if isinstance(span, slice) else (0, 0, 0)
    if step != 1 or stop <= start:
        raise RegionError(f"A buffer takes a non-empty slice with no step, not {span!r}.")
    return cut_region(wrapper, start, stop - start)
