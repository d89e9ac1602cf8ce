# Makes the other ways to a lent block hold it too: sub-regions, images and second wrappers.

cdef int ANY_ACCESS = cl.mem_flags.READ_WRITE | cl.mem_flags.READ_ONLY | cl.mem_flags.WRITE_ONLY


cdef object parent_of(wrapper):
    return diversion_of(QUERY_MEMORY).unwatched(wrapper, MEM_PARENT)


cdef object follow_alias(wrapper):
    """Return a new pyopencl object, which now holds the block behind it if that is lent."""
    if not isinstance(wrapper, MemoryHolder) or is_forked():
        return wrapper
    root, parent = wrapper, parent_of(wrapper)
    while parent is not None:
        root, parent = parent, parent_of(parent)
    cdef LentMemory memory = holder_at(address_of(root))
    if memory is None:
        return wrapper
    if root is wrapper:
        return memory.attach(wrapper, memory.layout.nbytes, memory.block.plain_flags)
    if isinstance(wrapper, PyopenclBuffer):
        memory.region = retain_memory(address_of(wrapper))
    return memory.attach(wrapper, size_of(wrapper), 0)


cdef LentMemory holder_at(cl_mem mem):
    cdef PoolState state
    cdef DeviceBlock block
    layout_of(0, BYTE)
    for state in lending_states():
        engine = state.engine()
        with state.lock:
            for block in state.inventory.blocks if engine is not None else ():
                if block.loan is not None and block.memory.mem == mem:
                    return holder_of(engine, state, block)
    return None


def cut_region(wrapper, origin, size, flags=0):
    """Do for a lent buffer what pyopencl's ``get_sub_region`` does."""
    cdef LentMemory whole = unreleased_memory_of(wrapper), part
    cdef PoolState state = whole.state
    cdef int own = whole.shown_flags & ANY_ACCESS, asked = flags & ANY_ACCESS
    origin, size = PyNumber_Index(origin), PyNumber_Index(size)
    if asked and own not in (0, READ_WRITE, asked):
        raise RegionError("A sub-region cannot have an access flag that its buffer lacks.")
    if not 0 <= origin <= origin + size <= whole.shown_size:
        raise RegionError(
            f"A sub-region of {size} bytes at {origin} leaves the buffer of {whole.shown_size}."
        )
    state.drain()  # NVIDIA crashes if overlapping sub-regions are held together.
    region = diversion_of(CUT_REGION).unwatched(wrapper, origin, size, flags)
    part = new_holder(whole._engine, state, whole.layout)
    part.region = retain_memory(address_of(region))
    with state.lock:
        if whole.is_alive():
            part.hold(whole.block)
    inherited = whole.shown_flags & ~ANY_ACCESS if asked else whole.shown_flags
    return part.attach(region, size, flags | inherited if whole.shown_flags else 0)


def slice_region(wrapper, span):
    size = unreleased_memory_of(wrapper).shown_size
    start, stop, step = span.indices(size) if isinstance(span, slice) else (0, 0, 0)
    if step != 1 or stop <= start:
        raise RegionError(f"A buffer takes a non-empty slice with no step, not {span!r}.")
    return cut_region(wrapper, start, stop - start)
