# The kernels that copy between memories with gaps, and the walk that they are given.
#
# OpenCL's rectangle copies have only three axes and no negative stride, and NVIDIA refuses some.

# kernels/strided.cl declares these two as well.
cdef struct Axis:
    int64_t extent
    # Its strides in the target and in the source, in bytes.
    int64_t to
    int64_t from_

# A visit of all the elements of a target and a source, in words of up to 16 bytes.
cdef struct Walk:
    # The bytes at which the first word lies.
    int64_t to
    int64_t from_
    # How many words there are, and how many of them each work item copies.
    int64_t words
    int64_t run
    int32_t word_size
    int32_t axis_count
    # Innermost first. There is room for all that a shape can have, and for an element's bytes.
    Axis axes[33]

# The most items in a work-group whose size clmem picks.
cdef size_t USUAL_GROUP = 256

# By the addresses of their context and device, for as long as any pool holds them.
cdef object strided_kernels = weakref.WeakValueDictionary()
cdef object strided_build_lock = threading.RLock()


cdef walk_bytes(Walk *walk, Layout layout, tuple to_strides, tuple from_strides):
    """Fill in the fewest axes, of which the first is of bytes. Strides of None mean no gaps."""
    cdef Axis *last = walk.axes
    cdef int64_t extent, to, from_, packed = layout.itemsize
    last[0] = Axis(packed, 1, 1)
    for axis in reversed(range(len(layout.shape))):
        extent = layout.shape[axis]
        if extent > 1:
            to = packed if to_strides is None else to_strides[axis]
            from_ = packed if from_strides is None else from_strides[axis]
            if to == last.extent * last.to and from_ == last.extent * last.from_:
                last.extent *= extent
            else:
                last += 1
                last[0] = Axis(extent, to, from_)
            packed *= extent
    walk.axis_count, walk.words, walk.word_size = last - walk.axes + 1, packed, 1


cdef void widen_words(Walk *walk, int64_t widest) noexcept:
    """Turn a walk of bytes into one of the largest words that are all aligned."""
    cdef int64_t bits = widest | walk.to | walk.from_ | walk.axes[0].extent
    cdef int axis
    for axis in range(1, walk.axis_count):
        bits |= walk.axes[axis].to | walk.axes[axis].from_
    cdef int64_t size = bits & -bits
    walk.word_size, walk.words = size, walk.words // size
    walk.axes[0] = Axis(walk.axes[0].extent // size, size, size)
    # The kernel divides once for each row of the first axis, so that should not be a single word.
    if walk.axes[0].extent == 1 and walk.axis_count > 1:
        walk.axis_count -= 1
        for axis in range(walk.axis_count):
            walk.axes[axis] = walk.axes[axis + 1]


@cython.final
cdef class StridedKernel:
    """A copy sets its arguments and enqueues it without letting go of the GIL."""

    cdef object __weakref__
    # They hold the kernels.
    cdef object owners
    cdef cl_kernel copy, merge
    cdef size_t group_size

    def __init__(self, context, device):
        source = kernel_path("strided").read_text()
        program, log, refusal = compile_program(context, device, source, "")
        if refusal:
            raise DeviceError(f"The kernel that copies views cannot be built. {refusal}\n{log}")
        kernels = [DriverKernel(program, name) for name in ("copy_strided", "merge_strided")]
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        most_items = min([kernel.group_info(device, query)[0] for kernel in kernels])
        self.owners = kernels, program
        self.copy, self.merge = address_of(kernels[0]), address_of(kernels[1])
        self.group_size = min(USUAL_GROUP, most_items, device.max_work_item_sizes[0])


cpdef StridedKernel strided_kernel(context, device):
    """The first call builds it, so not under a lock."""
    key = context.int_ptr, device.int_ptr
    # NVIDIA crashes if several threads build it at once, and launch and drop their copies.
    with strided_build_lock:
        kernel = strided_kernels.get(key)
        if kernel is None:
            kernel = strided_kernels[key] = StridedKernel(context, device)
    return kernel


cdef StridedKernel strided_kernel_of(Handle handle):
    cdef PoolState state = handle.state
    if state.strided_kernel is None:
        kernel = strided_kernel(handle._engine.context, handle._engine.device)
        state.require_open()
        state.strided_kernel = kernel
    return state.strided_kernel


cdef launch_walk(
    Operation operation, cl_kernel kernel, size_t group, cl_mem target, cl_mem source, Walk *walk,
    WaitList waits,
):
    # PoCL compiles a kernel again for each size of group, so there is one.
    group = 1 if operation.state.traits.is_cpu else group
    cdef size_t items = ((walk.words - 1) // (walk.run * group) + 1) * group
    check(api.SetKernelArg(kernel, 0, sizeof(cl_mem), &target), "clSetKernelArg")
    check(api.SetKernelArg(kernel, 1, sizeof(cl_mem), &source), "clSetKernelArg")
    check(api.SetKernelArg(kernel, 2, sizeof(Walk), walk), "clSetKernelArg")
    code = api.EnqueueNDRangeKernel(
        operation.queue.queue, kernel, 1, NULL, &items, &group,
        waits.count, waits.events, waits.event,
    )
    check(code, "clEnqueueNDRangeKernel")
