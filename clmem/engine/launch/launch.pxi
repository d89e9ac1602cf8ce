# Checks a launch, sets the kernel's arguments and enqueues it.

cdef frozenset BAD_ARGUMENT = frozenset((
    cl.status_code.INVALID_ARG_INDEX,
    cl.status_code.INVALID_ARG_SIZE,
    cl.status_code.INVALID_ARG_VALUE,
    cl.status_code.INVALID_MEM_OBJECT,
    cl.status_code.INVALID_SAMPLER,
))
cdef frozenset BAD_GEOMETRY = frozenset((
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.INVALID_GLOBAL_WORK_SIZE,
    cl.status_code.INVALID_GLOBAL_OFFSET,
))


cdef Launch checked_launch(
    PoolState state, CompiledKernel kernel, global_size, tuple values, local_size, global_offset,
    bint rounds_up,
):
    """Return a launch that has yet to get its queue, or raise. Nothing is changed."""
    cdef Launch launch = Launch.__new__(Launch)
    state.require_open()
    if kernel.context != state.context or kernel.device != state.device:
        kernel = kernel.copy_for(state, None)
    cdef GroupRules rules = kernel.rules
    launch.state, launch.kernel = state, kernel
    rules.read(&launch.geometry, global_size, local_size, global_offset)
    launch.add_all(values)
    rules.check_local_memory(launch.local_bytes)
    rules.settle_group(&launch.geometry, rounds_up)
    if launch.svm_positions is not None:
        launch.kernel = kernel.copy_for(state, launch.svm_positions)
    return launch


@cython.final
@cython.no_gc
cdef class Launch(Arguments):
    cdef Geometry geometry
    cdef readonly object queue_wrapper

    @property
    def is_empty(self):
        return self.geometry.is_empty

    @property
    def passed(self):
        """The handle that the kernel gets, by the position of each argument that is memory."""
        cdef Operand operand = self.first
        handles = {}
        while operand is not None:
            handles[operand.position], operand = operand.handle, operand.next
        return handles

    cdef choose_queue(self, queue, default_queue):
        """Take `queue`, or else the one that all its buffers and arrays belong to."""
        cdef Operand operand = self.first
        cdef Handle handle
        if queue is not None:
            self.queue, self.queue_wrapper = self.state.queue_for(queue), queue
            return
        cdef Py_ssize_t chooser = -1
        while operand is not None:
            handle = operand.handle
            if handle.foreign == NULL:
                self.share_queue(&chooser, operand.position, handle.own_queue, handle.queue_wrapper)
            operand = operand.next
        for slot, array, _ in self.arrays or ():
            queue = array.queue
            if queue is not None and queue is not self.queue_wrapper:
                position = (<Slot>slot).position
                self.share_queue(&chooser, position, self.state.queue_for(queue), queue)
        if self.queue is None:
            self.queue, self.queue_wrapper = self.state.main_queue, default_queue

    cdef share_queue(self, Py_ssize_t *chooser, Py_ssize_t position, Queue queue, wrapper):
        """`chooser` is the position of the argument whose queue was taken."""
        if self.queue is None:
            self.queue, self.queue_wrapper, chooser[0] = queue, wrapper, position
        elif self.queue is not queue:
            raise self.kernel.rules.refusals.different_queues(chooser[0], position)

    cdef set_gates(self, wait_for):
        if wait_for is not None:
            self.gates = gates_of(self.state, wait_for, self.kernel.caller)
        for slot, array, _ in self.arrays or ():
            label = (<Slot>slot).label
            gates = gates_behind(self.state, array, self.queue, self.queue_wrapper, label)
            if gates:
                self.gates = (self.gates or []) + gates

    cdef object run(self):
        """Enqueue it, and return its event if it has been asked for one."""
        if self.geometry.is_empty:
            if not self.returns_event and self.gates is None:
                return None
            return enqueue_nothing(self.state, self.queue, self.gates).event
        for memory in self.lent or ():
            note_use((<Lease>memory).loan, self.queue.queue)
        # Other code finds the commands on an array by their events.
        self.returns_event |= self.arrays is not None
        cdef Operation whole = with_temporaries(self, self.keep) if self.has_views else self
        whole.submit()
        for _, array, awaited in self.arrays or ():
            note_array_event(array, awaited, whole.event, self.keep)
        return whole.event

    cdef tuple label(self):
        return "kernel", self.kernel.name, None

    cdef enqueue(self, Command command, WaitList waits):
        cdef Geometry *geometry = &self.geometry
        cdef SubBuffers sub_buffers = plan_sub_buffers(self.first, self.kernel.slots)
        cdef cl_int code
        keep = self.keep
        if sub_buffers is not None:
            self.state.returns.drain()  # NVIDIA crashes if overlapping ones are held together.
        try:
            self.set_memory_arguments(sub_buffers)
            self.set_other_arguments()
            code = api.EnqueueNDRangeKernel(
                self.queue.queue, self.kernel.kernel, geometry.dimensions,
                geometry.offset if geometry.has_offset else NULL, geometry.sizes,
                geometry.local if geometry.has_local else NULL,
                waits.count, waits.events, waits.event,
            )
            if code:
                self.raise_refusal(code)
            if sub_buffers is not None and self.state.traits.holds_sub_buffers:
                keep, sub_buffers = (keep, [memory for memory, _ in sub_buffers.made]), None
            command.keep = keep
        finally:
            if sub_buffers is not None:
                sub_buffers.release_now()

    cdef set_memory_arguments(self, SubBuffers sub_buffers):
        cdef Operand operand = self.first
        cdef cl_mem mem
        while operand is not None:
            mem = NULL
            if operand.nbytes:
                mem = operand.mem if sub_buffers is None else sub_buffers.memory_for(operand)
            code = api.SetKernelArg(self.kernel.kernel, operand.position, sizeof(mem), &mem)
            if code:
                self.raise_argument_refusal(code, operand.position)
            operand = operand.next

    cdef set_other_arguments(self):
        cdef cl_kernel kernel = self.kernel.kernel
        cdef Setting *setting
        for index in range(self.setting_count):
            setting = &self.settings[index]
            if setting.is_svm:
                code = api.SetKernelArgSVMPointer(kernel, setting.position, setting.value)
            else:
                code = api.SetKernelArg(kernel, setting.position, setting.size, setting.value)
            if code:
                self.raise_argument_refusal(code, setting.position)

    # The driver's refusals come under the lock, where Python cannot word them.

    cdef raise_argument_refusal(self, cl_int code, Py_ssize_t position):
        if code in BAD_ARGUMENT:
            raise ArgumentError(
                f"{(<Slot>self.kernel.slots[position]).label} was refused by the driver "
                f"({describe_error(code, 'clSetKernelArg')}). "
                "Check its type and size against the kernel's declaration."
            )
        fail(code, "clSetKernelArg")

    cdef raise_refusal(self, cl_int code):
        cdef Geometry *geometry = &self.geometry
        local = first_sizes(geometry.local, geometry.dimensions) if geometry.has_local else None
        refusal = (
            f"{self.kernel.caller}: the driver refused global_size "
            f"{first_sizes(geometry.sizes, geometry.dimensions)} with local_size {local} "
            f"({describe_error(code, 'clEnqueueNDRangeKernel')})"
        )
        if code in BAD_GEOMETRY:
            raise ArgumentError(
                f"{refusal}. local_size must divide global_size, and suit the device's "
                "max_work_item_sizes."
            )
        if code == OUT_OF_RESOURCES and self.is_memory_plentiful():
            raise LaunchResourcesError(
                f"{refusal}, though memory is plentiful. A work-group needs more registers, local "
                "memory or images than the device has. Reduce the group's size, or the kernel's "
                "local memory and private arrays."
            )
        fail(code, "clEnqueueNDRangeKernel")

    cdef bint is_memory_plentiful(self) noexcept:
        """Drivers don't say what is free, and others take some too, so this means half of all."""
        cdef Operand operand = self.first
        cdef double used = self.state.cache.reserved
        while operand is not None:
            used, operand = used + (operand.nbytes if operand.block is None else 0), operand.next
        return used <= self.state.traits.total_memory / 2.0
