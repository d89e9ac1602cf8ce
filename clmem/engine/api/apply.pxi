# `Pool.apply`: calls other code with arrays in place of buffers, and makes buffers of its arrays.


@cython.final
@cython.internal
cdef class LentResult:
    """What is needed of an array in the result that has all of a lent block."""

    cdef Lease memory
    cdef object shape, dtype, queue, events
    cdef Handle buffer


@cython.final
@cython.internal
cdef class Application:
    cdef Engine engine
    cdef object buffer_type, queue
    # By the `id` of each buffer among the arguments: the buffer, and its borrow.
    cdef dict borrows
    # By the `id` of each array in the result.
    cdef dict results

    cdef run(self, function, tuple args, dict kwargs):
        cdef list found = []
        self.borrows, self.results = {}, {}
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
            result = replaced(function(*args, **kwargs), PyopenclArray, self.stand_in_for, 0)
            # Only now that the arrays are dropped does it show which ones the function has kept.
            return replaced(result, LentResult, self.buffer_for, 0)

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

    def stand_in_for(self, array):
        if id(array) not in self.results:
            result = self.argument_behind(array)
            if result is None:
                result = self.lent_result(array)
            if result is None:
                result = copy_of_array(self.engine, self.buffer_type, array, self.queue)
            self.results[id(array)] = result
        return self.results[id(array)]

    cdef argument_behind(self, array):
        """Return the argument of which an array is the whole, in the array's shape, or None."""
        for buffer, borrowed in self.borrows.values():
            if array is borrowed:
                return buffer
            if array.base_data is borrowed.base_data and is_whole(array, buffer.nbytes):
                if not buffer._is_strided:
                    return buffer.reshape(-1).view(array.dtype).reshape(array.shape)

    cdef LentResult lent_result(self, array):
        cdef PoolState state = self.engine.state
        cdef Lease memory = unreleased_lease_in(array.base_data, "apply(): a result")
        if memory is None or memory.state is not state or memory.region is not None:
            return None
        if not (memory.is_alive() and is_whole(array, memory.block.nbytes)):
            return None
        cdef LentResult result = LentResult.__new__(LentResult)
        result.shape, result.dtype, result.events = array.shape, array.dtype, array.events
        result.queue, result.memory = array.queue or self.queue, another_lease(memory)
        return result

    def buffer_for(self, LentResult result):
        if result.buffer is None:
            result.buffer = self.adopted(result)
        if result.buffer is None:
            data, events = lent_buffer(result.memory), result.events
            array = Array(result.queue, result.shape, result.dtype, data=data, events=events)
            result.buffer = copy_of_array(self.engine, self.buffer_type, array, self.queue)
        result.memory.end()
        return result.buffer

    cdef Handle adopted(self, LentResult result):
        """Return a buffer that owns the block, or None if anything else could write to that."""
        cdef PoolState state = self.engine.state
        cdef Lease memory = result.memory
        require_alive(memory)
        if memory.loan.leases > 1 or memory.block.has_handle:
            return None
        layout = layout_of(result.shape, result.dtype)
        cdef Handle buffer = self.engine.blank(self.buffer_type, layout, self.queue)
        hand_back(memory, state.queue_for(result.queue), result.events)
        with state.lock:
            state.require_open()
            state.inventory.add_handle(memory.block, buffer.own_queue)
            buffer.block = memory.block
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
    if not isinstance(value, (tuple, list, dict)):
        return value
    cdef list old = members_of(value)
    cdef list new = [replaced(member, kind, replace, deeper(depth)) for member in old]
    return same_kind(value, new) if any(map(operator.is_not, old, new)) else value
