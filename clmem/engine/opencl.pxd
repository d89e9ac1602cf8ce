cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from .system cimport Signal

ctypedef int32_t cl_int
ctypedef uint32_t cl_uint
ctypedef uint64_t cl_flags
ctypedef void *cl_context
ctypedef void *cl_device
ctypedef void *cl_queue
ctypedef void *cl_mem
ctypedef void *cl_program
ctypedef void *cl_kernel
ctypedef void *cl_event

cdef enum:
    COMPLETE = 0
    QUEUED = 3
    READ_WRITE = 1
    ALLOC_HOST_PTR = 16
    MAP_READ_AND_WRITE = 3
    QUEUE_OUT_OF_ORDER = 1
    QUEUE_PROFILING = 2
    QUEUE_REFERENCE_COUNT = 0x1092
    QUEUE_PROPERTIES = 0x1093
    MEM_SIZE = 0x1102
    MEM_MAP_COUNT = 0x1104
    MEM_REFERENCE_COUNT = 0x1105
    MEM_PARENT = 0x1107
    MEM_OFFSET = 0x1108
    EVENT_QUEUE = 0x11D0
    EVENT_STATUS = 0x11D3
    EVENT_CONTEXT = 0x11D4
    SUB_BUFFER_REGION = 0x1220
    PROFILING_QUEUED = 0x1280
    PROFILING_START = 0x1282
    PROFILING_END = 0x1283
    OUT_OF_RESOURCES = -5
    FAILED_WAIT_LIST = -14
    INVALID_CONTEXT = -34
    INVALID_QUEUE = -36
    # What NVIDIA answers to every call, status queries included, once a kernel has faulted.
    CONTEXT_LOST = -9999

cdef struct ImageFormat:
    cl_uint order
    cl_uint channel_type

cdef struct ImageDescription:
    cl_uint type
    size_t width
    size_t height
    size_t depth
    size_t unused_sizes[3]
    cl_uint unused_counts[2]
    cl_mem unused_buffer

ctypedef cl_int (*Plain)(void *) noexcept nogil
ctypedef cl_int (*Query)(void *, cl_uint, size_t, void *, size_t *) noexcept nogil
ctypedef void (*Callback)(cl_event, cl_int, void *) noexcept nogil
ctypedef cl_int (*Synchronize)(cl_queue, cl_uint, cl_event *, cl_event *) noexcept nogil
ctypedef cl_int (*LinearTransfer)(
    cl_queue, cl_mem, cl_uint, size_t, size_t, void *, cl_uint, cl_event *, cl_event *
) noexcept nogil
ctypedef cl_int (*RectangleTransfer)(
    cl_queue, cl_mem, cl_uint, size_t *, size_t *, size_t *, size_t, size_t, size_t, size_t,
    void *, cl_uint, cl_event *, cl_event *
) noexcept nogil
ctypedef cl_int (*ImageTransfer)(
    cl_queue, cl_mem, cl_uint, size_t *, size_t *, size_t, size_t,
    void *, cl_uint, cl_event *, cl_event *
) noexcept nogil

# In the order of NAMES in opencl.pyx.
cdef struct Functions:
    Plain RetainContext
    Plain ReleaseContext
    cl_queue (*CreateCommandQueue)(cl_context, cl_device, cl_flags, cl_int *) noexcept nogil
    Plain RetainCommandQueue
    Plain ReleaseCommandQueue
    Query GetCommandQueueInfo
    Plain Flush
    cl_mem (*CreateBuffer)(cl_context, cl_flags, size_t, void *, cl_int *) noexcept nogil
    cl_mem (*CreateSubBuffer)(cl_mem, cl_flags, cl_uint, size_t *, cl_int *) noexcept nogil
    cl_mem (*CreateImage)(
        cl_context, cl_flags, ImageFormat *, ImageDescription *, void *, cl_int *
    ) noexcept nogil
    Plain RetainMemObject
    Plain ReleaseMemObject
    Query GetMemObjectInfo
    cl_program (*CreateProgramWithSource)(
        cl_context, cl_uint, const char **, size_t *, cl_int *
    ) noexcept nogil
    cl_int (*BuildProgram)(
        cl_program, cl_uint, cl_device *, const char *, void *, void *
    ) noexcept nogil
    cl_kernel (*CreateKernel)(cl_program, const char *, cl_int *) noexcept nogil
    cl_kernel (*CloneKernel)(cl_kernel, cl_int *) noexcept nogil
    Plain ReleaseKernel
    Query GetKernelInfo
    cl_int (*GetKernelArgInfo)(cl_kernel, cl_uint, cl_uint, size_t, void *, size_t *) noexcept nogil
    cl_int (*GetKernelWorkGroupInfo)(
        cl_kernel, cl_device, cl_uint, size_t, void *, size_t *
    ) noexcept nogil
    cl_int (*SetKernelArg)(cl_kernel, cl_uint, size_t, const void *) noexcept nogil
    cl_int (*SetKernelArgSVMPointer)(cl_kernel, cl_uint, const void *) noexcept nogil
    Plain RetainEvent
    Plain ReleaseEvent
    Query GetEventInfo
    Query GetEventProfilingInfo
    cl_int (*WaitForEvents)(cl_uint, cl_event *) noexcept nogil
    cl_int (*SetEventCallback)(cl_event, cl_int, Callback, void *) noexcept nogil
    Synchronize EnqueueMarkerWithWaitList
    Synchronize EnqueueBarrierWithWaitList
    cl_int (*EnqueueNDRangeKernel)(
        cl_queue, cl_kernel, cl_uint, size_t *, size_t *, size_t *, cl_uint, cl_event *, cl_event *
    ) noexcept nogil
    cl_int (*EnqueueFillBuffer)(
        cl_queue, cl_mem, const void *, size_t, size_t, size_t, cl_uint, cl_event *, cl_event *
    ) noexcept nogil
    cl_int (*EnqueueCopyBuffer)(
        cl_queue, cl_mem, cl_mem, size_t, size_t, size_t, cl_uint, cl_event *, cl_event *
    ) noexcept nogil
    cl_int (*EnqueueCopyBufferToImage)(
        cl_queue, cl_mem, cl_mem, size_t, size_t *, size_t *, cl_uint, cl_event *, cl_event *
    ) noexcept nogil
    cl_int (*EnqueueCopyImageToBuffer)(
        cl_queue, cl_mem, cl_mem, size_t *, size_t *, size_t, cl_uint, cl_event *, cl_event *
    ) noexcept nogil
    LinearTransfer EnqueueReadBuffer
    LinearTransfer EnqueueWriteBuffer
    RectangleTransfer EnqueueReadBufferRect
    RectangleTransfer EnqueueWriteBufferRect
    ImageTransfer EnqueueReadImage
    ImageTransfer EnqueueWriteImage
    void *(*EnqueueMapBuffer)(
        cl_queue, cl_mem, cl_uint, cl_flags, size_t, size_t, cl_uint, cl_event *, cl_event *,
        cl_int *
    ) noexcept nogil
    cl_int (*EnqueueUnmapMemObject)(
        cl_queue, cl_mem, void *, cl_uint, cl_event *, cl_event *
    ) noexcept nogil

cdef Functions api

# The fields that the engine needs of `devices.Traits`, which explains them.
cdef struct Traits:
    int64_t alignment
    int64_t total_memory
    int64_t largest_allocation
    int64_t fill_reach
    bint has_own_memory
    bint is_cpu
    bint release_waits
    bint makes_sub_buffers
    bint copies_images_to_offsets
    bint holds_sub_buffers
    bint starts_unflushed
    bint uses_callbacks
    bint exit_waits_for_queues
    bint counts_mappings
    bint counts_commands
    bint limits_constant_blocks
    bint failure_breaks_order
    bint is_simulator
    int held_status
    double queue_grace

cdef void *address_of(wrapper) except? NULL
cdef str describe_error(cl_int code, str routine)
cdef str describe_status(cl_int status)
cdef int fail(cl_int code, str routine) except -1


cdef inline int check(cl_int code, str routine) except -1:
    return fail(code, routine) if code else 0


cdef cl_flags properties_of(cl_queue queue) except? 0xFFFF
cdef enqueue_marker(cl_queue queue, cl_uint count, cl_event *waits, cl_event *event)
cdef cl_int status_of(cl_event event) except? -1
cdef cl_int synchronize(cl_uint count, cl_event *events) except? -1
cdef cl_int set_callback(cl_event event, Signal *signal) noexcept
cdef void release_blocking(Plain release, void *target) noexcept


@cython.final
cdef class Memory:
    cdef cl_mem mem
    cdef int64_t size

    cdef cl_uint count(self, cl_uint query) except? 0
    cdef void release_now(self) noexcept


cdef Memory create_buffer(cl_context context, cl_flags flags, int64_t size)
cdef Memory retain_memory(cl_mem mem)


@cython.final
cdef class Event:
    cdef cl_event event
    # Of a gate that was unfinished when it was named: its queue, or whether the host is to end it.
    cdef cl_queue queue
    cdef bint is_user_event
    # Whether another event of the wait list comes after it, so that it need only be watched.
    cdef bint is_implied


cdef Event retain_event(cl_event event)
