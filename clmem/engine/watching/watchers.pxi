# Watches pyopencl, from the first loan on.
#
# A `pyopencl.Kernel` keeps its arguments, and threads may share one. So nothing here runs Python
# code between setting them and the launch, which would give another thread a turn. Nor does it
# wait for a pool's lock, except at a queue's first use and in the rare cases of `note_use`.

cdef bint is_watching = False
# Each is called with a command's event, queue and label, and the time of its enqueue.
command_listeners = []


def watch_pyopencl():
    """It lasts for as long as the process, since lent memory may."""
    global is_watching
    if is_watching:
        return
    for command, function in ENQUEUE_FUNCTIONS.items():
        watch(function, watch_command, (command, uses_function(command)))
    for function in ARGUMENT_SETTERS:
        watch(function, watch_arguments)
    watch(SET_IMAGE_BUFFER, watch_memory)
    watch(QUERY_MEMORY, watch_query)
    watch(RELEASE_MEMORY, watch_release)
    watch(CUT_REGION, watch_region, cut_region)
    watch(SLICE_REGION, watch_region, slice_region)
    for function in ALIAS_MAKERS:
        watch(function, watch_alias)
    for function in QUEUE_MAKERS:
        watch(function, watch_queue)
    watch(MAKE_USER_EVENT, watch_user_event)
    see_existing_queues()
    is_watching = True


cdef watch(function, Watcher watcher, context=None):
    cdef Diversion diversion = diversion_of(function)
    diversion.watcher, diversion.context = watcher, context


cdef begin_lending(PoolState state):
    if state.knows_all_queues:
        return
    watch_pyopencl()
    state.fences.has_lent = True
    show_queues(state)
    state.knows_all_queues = True


cdef Loan loan_in(value):
    """Return the loan of an argument that is lent memory. Refuse one that must not be used."""
    cdef Lease memory = None
    if isinstance(value, MemoryHolder):
        memory = unreleased_lease_in(value)
    elif isinstance(value, Handle):
        raise ArgumentError(f"pyopencl cannot take {value!r} itself. {HOW_TO_APPLY}")
    return None if memory is None else memory.loan


cdef object watch_memory(Diversion diversion, Call *call):
    for index in range(value_count(call)):
        loan_in(<object>call.values[index])
    return diversion.proceed(call)


cdef object watch_arguments(Diversion diversion, Call *call):
    """Leave the loans among a kernel's arguments with it, which does not keep them from ending."""
    cdef tuple pairs = ()
    cdef Py_ssize_t index
    if call.names != NULL:
        args, kwargs = unpacked(call)
        pairs = (*args[1:], *[kwargs[name] for name in ("arg_index", "arg") if name in kwargs])
    elif value_count(call) == 3:
        pairs = <object>call.values[1], <object>call.values[2]
    elif value_count(call) == 2 and type(<object>call.values[1]) is tuple:
        pairs = <tuple>call.values[1]
    cdef dict loans = getattr(<object>call.values[0], "_clmem_loans", None) if pairs else None
    for index in range(1, len(pairs), 2):
        loan = loan_in(pairs[index])
        if loans is None and loan is not None:
            loans = (<object>call.values[0])._clmem_loans = {}
        if loans is not None:
            loans[pairs[index - 1]] = loan
    return diversion.proceed(call)


cdef check_arguments(kernel, cl_queue queue):
    cdef dict loans = getattr(kernel, "_clmem_loans", None)
    cdef Loan loan
    if loans is None:
        return
    for position, loan in loans.items():
        if loan is not None and not loan.leases:
            raise ReleasedError(
                f"{kernel.function_name}(): argument {position + 1} was released or dropped after "
                "it was set. Keep the buffer until the launch."
            )
        note_use(loan, queue)


cdef object watch_command(Diversion diversion, Call *call):
    cdef cl_queue address = NULL
    cdef bint has_lent_memory = False
    cdef Py_ssize_t index, count = value_count(call)
    command, uses_of = <tuple>diversion.context
    queue = kernel = uses = None
    for index in range(count):
        if isinstance(<object>call.values[index], CommandQueue):
            queue = <object>call.values[index]
            address = see_queue(queue)
            break
    for index in range(count):
        value = <object>call.values[index]
        if isinstance(value, PyopenclKernel):
            kernel = value
            check_arguments(kernel, address)
        elif command == "migrate_mem_objects" and isinstance(value, (list, tuple)):
            for member in value:
                note_use(loan_in(member), address)
        else:
            note_use(loan_in(value), address)
            has_lent_memory |= isinstance(value, MemoryHolder) and lease_in(value) is not None
    cdef double now = perf_counter() if command_listeners else 0
    if uses_of is None or not (has_lent_memory or now):
        result = enqueue_or_make_room(diversion, call, None, None)
    else:
        args, kwargs = unpacked(call)
        uses = uses_in(uses_of, args, kwargs)
        check_bounds(command, uses)
        # By default pyopencl copies all of the smaller driver buffer, spare capacity included.
        if command == "copy_buffer" and uses and len(args) > 3:
            args[3] = uses[0].nbytes
        elif command == "copy_buffer" and uses:
            kwargs["byte_count"] = uses[0].nbytes
        result = enqueue_or_make_room(diversion, NULL, tuple(args), kwargs)
    if now and (uses_of or kernel) is not None:
        label = ("kernel", kernel.function_name, None) if uses_of is None else (
            "copy", uses_of.__name__.partition("_")[0], uses[0].nbytes if uses else None
        )
        for listener in list(command_listeners):
            listener(result[1] if type(result) is tuple else result, queue, label, now)
    return result


cdef check_bounds(str command, list uses):
    cdef MemoryUse use
    for use in uses:
        memory = lease_in(use.memory)
        if memory is not None and use.end > memory.shown_size:
            routine = "clEnqueue" + command.title().replace("_", "")
            require_within(routine, use.end, memory.shown_size)


cdef object enqueue_or_make_room(Diversion diversion, Call *call, tuple args, dict kwargs):
    """A driver may allocate at the first command, and miss the memory that the pools keep.

    Other threads may then get a turn, as they do in the collection that pyopencl has just tried.
    """
    for is_last in (False, True):
        try:
            return diversion.proceed(call) if call else diversion.call_unpacked(args, kwargs, False)
        except cl.MemoryError:
            if is_last or not free_idle_memory():
                raise


cdef bint free_idle_memory() except -1:
    """Give back all that the lending pools keep for reuse. Return whether there was any."""
    cdef PoolState state
    cdef bint has_freed = False
    for state in lending_states():
        pool = state.pool()
        if pool is not None and pool.held_blocks:
            pool.trim()
            has_freed = True
    return has_freed


cdef object watch_query(Diversion diversion, Call *call):
    cdef Lease memory = None
    if value_count(call) != 2:
        return diversion.proceed(call)
    wrapper, query = <object>call.values[0], <object>call.values[1]
    memory = lease_in(wrapper)
    if memory is not None:
        if query == MEM_SIZE:
            return memory.shown_size
        if query == MEM_FLAGS and memory.shown_flags:
            return memory.shown_flags
        unreleased_lease_in(wrapper)
    return follow_alias(diversion.proceed(call))


cdef object watch_release(Diversion diversion, Call *call):
    wrapper = <object>call.values[0] if value_count(call) == 1 else None
    cdef Lease memory = lease_in(wrapper)
    if memory is not None and not memory.is_released:
        release_wrapper(wrapper, memory)
    elif memory is None or (is_strict(wrapper, memory) and not is_forked()):
        diversion.proceed(call)


cdef bint is_strict(wrapper, Lease memory) noexcept:
    """What stands for the driver's own memory refuses a second release, as that does."""
    return memory.shown_flags or isinstance(wrapper, PyopenclImage)


cdef object watch_region(Diversion diversion, Call *call):
    if not value_count(call) or lease_in(<object>call.values[0]) is None:
        return diversion.proceed(call)
    return forward(call, diversion.context)


cdef object watch_alias(Diversion diversion, Call *call):
    result = watch_memory(diversion, call)
    follow_alias(<object>call.values[0] if diversion.function is MAKE_IMAGE else result)
    return result


cdef object watch_queue(Diversion diversion, Call *call):
    result = diversion.proceed(call)
    see_queue(<object>call.values[0] if result is None else result)
    return result


cdef object watch_user_event(Diversion diversion, Call *call):
    """A fence that is placed later might be held back by it."""
    cdef PoolState state
    for state in () if is_forked() else lending_states():
        with state.lock:
            state.returns.drain()
            state.fences.fence()
    return diversion.proceed(call)
