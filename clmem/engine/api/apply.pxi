# `Pool.apply`: calls other code with arrays in place of buffers, and makes buffers of its arrays.


@cython.final
@cython.internal
cdef class Application:
    cdef Engine engine
    cdef object buffer_type, queue
    # By the `id` of each buffer among the arguments: the buffer, and its borrow.
    cdef dict borrows
    # By the `id` of each array in the result.
    cdef dict buffers

    cdef run(self, function, tuple args, dict kwargs):
        cdef list found = []
        self.borrows, self.buffers = {}, {}
        self.engine.state.require_open()
        if not callable(function):
            raise ArgumentError(f"apply() needs a function first, not {type(function).__name__}.")
        replaced((args, kwargs), Handle, lambda handle: found.append(handle) or handle, 0)
        # pyopencl wants a call's arrays on one queue, which is the call's own if it is given one.
        queues = [value for value in (*args, *kwargs.values()) if isinstance(value, CommandQueue)]
        self.queue = queues[0] if queues else found[0].queue if found else self.engine.queue
        with contextlib.ExitStack() as borrows:
            for handle in found:
                self.borrow(handle, borrows)
            args, kwargs = replaced((args, kwargs), Handle, self.array_for, 0)
            return replaced(function(*args, **kwargs), PyopenclArray, self.buffer_for, 0)

    cdef borrow(self, Handle handle, borrows):
        require_alive(handle, "apply(): an argument")
        if not isinstance(handle, self.buffer_type):
            raise ArgumentError(
                f"apply() cannot pass {handle!r} as a pyopencl array. "
                "Copy it to a buffer with copy_from()."
            )
        if handle.state is not self.engine.state:
            raise ArgumentError(
                f"apply(): {handle!r} belongs to another pool. Copy it with copy_from()."
            )
        if id(handle) not in self.borrows:
            self.borrows[id(handle)] = handle, borrows.enter_context(borrowing(handle, self.queue))

    def array_for(self, handle):
        return self.borrows[id(handle)][1]

    def buffer_for(self, array):
        if id(array) not in self.buffers:
            buffer = self.argument_behind(array)
            if buffer is None:
                buffer = self.adopted(array)
            if buffer is None:
                buffer = copy_of_array(self.engine, self.buffer_type, array, self.queue)
            self.buffers[id(array)] = buffer
        return self.buffers[id(array)]

    cdef argument_behind(self, array):
        """Return the argument of which an array is the whole, in the array's shape, or None."""
        for buffer, borrowed in self.borrows.values():
            if array is borrowed:
                return buffer
            if array.base_data is borrowed.base_data and is_whole(array, buffer.nbytes):
                if not buffer._is_strided:
                    return buffer.reshape(-1).view(array.dtype).reshape(array.shape)

    cdef Handle adopted(self, array):
        """Return a buffer that owns the block which was lent for an array, or None."""
        cdef PoolState state = self.engine.state
        cdef LentMemory memory = unreleased_memory_of(array.base_data, "apply(): a result")
        if memory is None or memory.state is not state or not memory.is_alive():
            return None
        cdef DeviceBlock block = memory.block
        if memory.region is not None or block.has_handle or not is_whole(array, block.nbytes):
            return None
        layout = layout_of(array.shape, array.dtype)
        cdef Handle buffer = self.engine.blank(self.buffer_type, layout, self.queue)
        hand_back(memory, state.queue_for(array.queue or self.queue), array.events)
        with state.lock:
            if block.has_handle or not memory.is_alive():
                return None
            state.inventory.add_handle(block, buffer.own_queue)
            buffer.block = block
            buffer.set_layout(layout)
        return buffer


cdef bint is_whole(array, nbytes) except -1:
    return 0 < array.nbytes == nbytes and not array.offset and array.flags.c_contiguous


cdef Handle copy_of_array(Engine engine, cls, array, queue):
    buffer = engine.allocate(cls, array.shape, array.dtype, queue)
    buffer.copy_from(array)
    return buffer


cdef replaced(value, type kind, replace, int depth):
    """Return `value` with each object of a kind replaced, also in tuples, lists and dicts."""
    if isinstance(value, kind):
        return replace(value)
    if not (isinstance(value, tuple) or type(value) is list or type(value) is dict):
        return value
    cdef list old = members_of(value)
    cdef list new = [replaced(member, kind, replace, deeper(depth)) for member in old]
    return same_kind(value, new) if any(map(operator.is_not, old, new)) else value
