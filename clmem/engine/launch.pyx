"""Sets a kernel's arguments and enqueues it."""

cimport cython
from libc.stdint cimport uint64_t

from .kernels cimport (
    LOCAL,
    TAKES_ANY_MEMORY,
    TAKES_BUFFER,
    TAKES_IMAGE_2D,
    TAKES_IMAGE_3D,
    TAKES_NUMBER,
    VALUE,
    Argument,
    Slot,
)
from .layouts cimport pack_number
from .opencl cimport (
    MEM_OFFSET,
    MEM_PARENT,
    MEM_SIZE,
    OUT_OF_RESOURCES,
    SUB_BUFFER_REGION,
    Memory,
    api,
    check,
    cl_kernel,
    describe_error,
)
from .operations cimport enqueue_nothing, gates_of
from .passing cimport with_temporaries
from .queues cimport Command
from .tracker cimport WaitList

import pyopencl as cl

from ..errors import ArgumentError, LaunchResourcesError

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


cdef Launch plan_launch(
    PoolState state, kernel, global_size, tuple arguments, local_size, global_offset,
    bint round_up, queue, default_queue, wait_for, keep,
):
    """Return the launch, or None if Python has to convert something first, or to refuse it."""
    if not isinstance(kernel, CompiledKernel) or (<CompiledKernel>kernel).context != state.context:
        return None
    if (<CompiledKernel>kernel).device != state.device:
        kernel = (<CompiledKernel>kernel).siblings.get(<size_t>state.device)
        if kernel is None:
            return None
    cdef Launch launch = Launch.__new__(Launch)
    state.require_open()
    launch.begin(state, None, None)
    launch.kernel, launch.arguments, launch.keep = kernel, arguments, keep
    if not launch.kernel.read_geometry(
        &launch.geometry, global_size, local_size, global_offset, round_up
    ):
        return None
    if not launch.bind():
        return None
    if queue is not None:
        launch.queue, launch.queue_wrapper = state.queue_for(queue), queue
    elif not launch.find_queue():
        return None
    if launch.queue is None:
        launch.queue, launch.queue_wrapper = state.main_queue, default_queue
    launch.gates, launch.shares_event = gates_of(state, wait_for, launch.kernel.caller), True
    return launch


@cython.no_gc
cdef class Launch(Operation):
    """It has an operand for each argument that is memory, in their order."""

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

    cdef bint bind(self) except -1:
        cdef CompiledKernel kernel = self.kernel
        cdef Py_ssize_t index
        cdef uint64_t packed
        cdef Handle handle
        cdef Operand operand
        cdef Slot *slot
        if len(self.arguments) != len(kernel.labels):
            return False
        for index in range(len(self.arguments)):
            value, slot = self.arguments[index], &kernel.slots[index]
            if isinstance(value, Handle):
                handle = <Handle>value
                if not self.accepts(index, handle):
                    return False
                operand = self.use(handle, handle.layout, slot.is_written, kernel.labels[index])
                operand.position = index
                self.has_views |= handle.block is None
            elif type(value) is not Argument and (
                slot.takes != TAKES_NUMBER or not pack_number(slot.element, value, &packed)
            ):
                return False
        return True

    cdef bint accepts(self, Py_ssize_t index, Handle handle) except -1:
        cdef Slot *slot = &self.kernel.slots[index]
        if handle.state is not self.state or not handle.is_alive():
            return False
        if handle.image is not None:
            return slot.takes == TAKES_ANY_MEMORY or slot.takes == (
                TAKES_IMAGE_2D if handle.image.dimensions == 2 else TAKES_IMAGE_3D
            )
        return slot.takes == TAKES_ANY_MEMORY or (
            slot.takes == TAKES_BUFFER
            and (handle.is_raw or self.kernel.reads(index, handle.layout, handle))
        )

    cdef bint find_queue(self) except -1:
        """Take the queue of the handles, and return whether they all have the same."""
        cdef Operand operand = self.first
        while operand is not None:
            if self.queue is None:
                self.queue = operand.handle.own_queue
                self.queue_wrapper = operand.handle.queue_wrapper
            elif self.queue is not operand.handle.own_queue:
                return False
            operand = operand.next
        return True

    cdef object run(self):
        if self.geometry.is_empty:
            return enqueue_nothing(self.state, self.queue, self.gates).event
        cdef Operation whole = self
        if self.has_views:
            whole = with_temporaries(self, self.keep)
        whole.submit()
        return whole.event

    cdef tuple label(self):
        return "kernel", self.kernel.name, None

    cdef enqueue(self, Command command, WaitList waits):
        cdef Geometry *geometry = &self.geometry
        cdef Operand operand = self.first
        cdef cl_int code
        while operand is not None and not self.needs_sub_buffer(operand):
            operand = operand.next
        cdef list sub_buffers = None if operand is None else []
        try:
            self.set_arguments(sub_buffers)
            code = api.EnqueueNDRangeKernel(
                self.queue.queue, self.kernel.kernel, geometry.dimensions,
                geometry.offset if geometry.has_offset else NULL, geometry.sizes,
                geometry.local if geometry.has_local else NULL,
                waits.count, waits.events, &command.event,
            )
            if code and code in BAD_GEOMETRY:
                raise self.geometry_error(code)
            if code == OUT_OF_RESOURCES and self.is_memory_plentiful():
                raise self.resources_error()
            check(code, "clEnqueueNDRangeKernel")
            if sub_buffers and self.state.traits.holds_sub_buffers:
                command.hold((self.keep, sub_buffers), None)
                sub_buffers = None
            else:
                command.hold(self.keep, None)
        finally:
            if sub_buffers is not None:
                for _, memory in sub_buffers:
                    (<Memory>memory).release_now()

    cdef set_arguments(self, list sub_buffers):
        cdef CompiledKernel kernel = self.kernel
        cdef cl_kernel target = kernel.kernel
        cdef Operand operand = self.first
        cdef Py_ssize_t index
        cdef uint64_t packed
        cdef size_t size
        cdef cl_mem mem
        cdef cl_int code
        cdef Argument argument
        if sub_buffers is not None:
            self.state.returns.drain()  # NVIDIA crashes if overlapping ones are held together.
        for index in range(len(self.arguments)):
            value = self.arguments[index]
            argument = <Argument>value if type(value) is Argument else None
            if operand is not None and operand.position == index:
                mem, operand = self.memory_for(operand, sub_buffers), operand.next
                code = api.SetKernelArg(target, index, sizeof(mem), &mem)
            elif argument is None:
                size = pack_number(kernel.slots[index].element, value, &packed)
                code = api.SetKernelArg(target, index, size, &packed)
            elif argument.kind == VALUE:
                size = len(argument.value)
                code = api.SetKernelArg(target, index, size, <const char *>argument.value)
            elif argument.kind == LOCAL:
                code = api.SetKernelArg(target, index, argument.nbytes, NULL)
            else:
                code = api.SetKernelArgSVMPointer(target, index, argument.address)
            if code and code in BAD_ARGUMENT:
                raise ArgumentError(
                    f"{kernel.labels[index]} was refused by the driver "
                    f"({describe_error(code, 'clSetKernelArg')}). "
                    "Check its type and size against the kernel's declaration."
                )
            check(code, "clSetKernelArg")

    cdef bint needs_sub_buffer(self, Operand operand) except -1:
        cdef size_t size = 0, most = self.kernel.slots[operand.position].most_bytes
        if most and operand.nbytes:
            code = api.GetMemObjectInfo(operand.mem, MEM_SIZE, sizeof(size), &size, NULL)
            check(code, "clGetMemObjectInfo")
        return operand.start != 0 or size > max(most, <size_t>operand.nbytes)

    cdef cl_mem memory_for(self, Operand operand, list sub_buffers) except? NULL:
        """Return the buffer or sub-buffer to pass, or NULL for an empty operand."""
        cdef Operand other = self.first
        cdef bint is_cut = False
        if not operand.nbytes:
            return NULL
        # A buffer and a sub-buffer of it must not meet in one launch: it is all or none.
        while sub_buffers is not None and other is not None:
            if other.mem == operand.mem and other.nbytes:
                is_cut |= self.needs_sub_buffer(other)
            other = other.next
        if not is_cut:
            return operand.mem
        key = <size_t>operand.mem, operand.start, operand.nbytes
        for made, memory in sub_buffers:
            if made == key:
                return (<Memory>memory).mem
        sub_buffers.append((key, sub_buffer_of(operand)))
        return (<Memory>sub_buffers[-1][1]).mem

    cdef bint is_memory_plentiful(self) noexcept:
        """Drivers don't say what is free, and others take some too, so this means half of all."""
        cdef Operand operand = self.first
        cdef double used = self.state.cache.reserved
        while operand is not None:
            used, operand = used + (operand.nbytes if operand.block is None else 0), operand.next
        return used <= self.state.traits.total_memory / 2.0

    cdef str describe_sizes(self):
        cdef Geometry geometry = self.geometry
        sizes = tuple(geometry.sizes)[: geometry.dimensions]
        local = tuple(geometry.local)[: geometry.dimensions] if geometry.has_local else None
        return f"global_size {sizes} with local_size {local}"

    cdef object geometry_error(self, cl_int code):
        return ArgumentError(
            f"{self.kernel.caller}: the driver refused {self.describe_sizes()} "
            f"({describe_error(code, 'clEnqueueNDRangeKernel')}). local_size must divide "
            "global_size, and suit the device's max_work_item_sizes."
        )

    cdef object resources_error(self):
        return LaunchResourcesError(
            f"{self.kernel.caller}: the driver refused {self.describe_sizes()} "
            f"({describe_error(OUT_OF_RESOURCES, 'clEnqueueNDRangeKernel')}), though memory is "
            "plentiful. A work-group needs more registers, local memory or images than the device "
            "has. Reduce the group's size, or the kernel's local memory and private arrays."
        )


cdef Memory sub_buffer_of(Operand operand):
    cdef Memory memory = Memory.__new__(Memory)
    cdef cl_mem parent = NULL
    cdef cl_int code = 0
    cdef size_t region[2]
    region[0], region[1] = 0, operand.nbytes
    if operand.block is None:
        # Sub-buffers don't nest, so one of a sub-buffer is cut from its parent.
        code = api.GetMemObjectInfo(operand.mem, MEM_PARENT, sizeof(parent), &parent, NULL)
        code = code or api.GetMemObjectInfo(operand.mem, MEM_OFFSET, sizeof(size_t), region, NULL)
        check(code, "clGetMemObjectInfo")
    region[0] += operand.start
    memory.mem = api.CreateSubBuffer(
        operand.mem if parent == NULL else parent, 0, SUB_BUFFER_REGION, region, &code
    )
    check(code, "clCreateSubBuffer")
    return memory
