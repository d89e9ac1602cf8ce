# The one table of OpenCL functions, through which every driver call goes.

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
    RUNNING = 1
    SUBMITTED = 2
    READ_WRITE = 1
    MAP_READ_AND_WRITE = 3
    QUEUE_OUT_OF_ORDER = 1
    QUEUE_PROFILING = 2
    QUEUE_CONTEXT = 0x1090
    QUEUE_REFERENCE_COUNT = 0x1092
    QUEUE_PROPERTIES = 0x1093
    MEM_FLAGS = 0x1101
    MEM_SIZE = 0x1102
    MEM_MAP_COUNT = 0x1104
    MEM_REFERENCE_COUNT = 0x1105
    MEM_CONTEXT = 0x1106
    MEM_PARENT = 0x1107
    MEM_OFFSET = 0x1108
    EVENT_QUEUE = 0x11D0
    EVENT_STATUS = 0x11D3
    EVENT_CONTEXT = 0x11D4
    SUB_BUFFER_REGION = 0x1220
    OUT_OF_RESOURCES = -5
    FAILED_WAIT_LIST = -14
    INVALID_CONTEXT = -34
    INVALID_QUEUE = -36
    # What NVIDIA answers to every call, status queries included, once a kernel has faulted.
    CONTEXT_LOST = -9999
    # clmem's own status for a command that a reset of the device has ended.
    DEVICE_RESET = -0x7FFFFFFF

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
ctypedef cl_int (*Unary)(void *) noexcept nogil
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

# In the order of FUNCTION_NAMES.
cdef struct Functions:
    Unary RetainContext
    Unary ReleaseContext
    cl_queue (*CreateCommandQueue)(cl_context, cl_device, cl_flags, cl_int *) noexcept nogil
    Unary RetainCommandQueue
    Unary ReleaseCommandQueue
    Query GetCommandQueueInfo
    Unary Flush
    cl_mem (*CreateBuffer)(cl_context, cl_flags, size_t, void *, cl_int *) noexcept nogil
    cl_mem (*CreateSubBuffer)(cl_mem, cl_flags, cl_uint, size_t *, cl_int *) noexcept nogil
    cl_mem (*CreateImage)(
        cl_context, cl_flags, ImageFormat *, ImageDescription *, void *, cl_int *
    ) noexcept nogil
    Unary RetainMemObject
    Unary ReleaseMemObject
    Query GetMemObjectInfo
    cl_program (*CreateProgramWithSource)(
        cl_context, cl_uint, const char **, size_t *, cl_int *
    ) noexcept nogil
    cl_int (*BuildProgram)(
        cl_program, cl_uint, cl_device *, const char *, void *, void *
    ) noexcept nogil
    cl_kernel (*CreateKernel)(cl_program, const char *, cl_int *) noexcept nogil
    cl_kernel (*CloneKernel)(cl_kernel, cl_int *) noexcept nogil
    Unary ReleaseKernel
    Query GetKernelInfo
    cl_int (*GetKernelArgInfo)(cl_kernel, cl_uint, cl_uint, size_t, void *, size_t *) noexcept nogil
    cl_int (*GetKernelWorkGroupInfo)(
        cl_kernel, cl_device, cl_uint, size_t, void *, size_t *
    ) noexcept nogil
    cl_int (*SetKernelArg)(cl_kernel, cl_uint, size_t, const void *) noexcept nogil
    cl_int (*SetKernelArgSVMPointer)(cl_kernel, cl_uint, const void *) noexcept nogil
    Unary RetainEvent
    Unary ReleaseEvent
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

FUNCTION_NAMES = tuple(
    "cl" + name
    for name in """
        RetainContext ReleaseContext
        CreateCommandQueue RetainCommandQueue ReleaseCommandQueue GetCommandQueueInfo Flush
        CreateBuffer CreateSubBuffer CreateImage RetainMemObject ReleaseMemObject GetMemObjectInfo
        CreateProgramWithSource BuildProgram CreateKernel CloneKernel ReleaseKernel
        GetKernelInfo GetKernelArgInfo GetKernelWorkGroupInfo SetKernelArg SetKernelArgSVMPointer
        RetainEvent ReleaseEvent GetEventInfo GetEventProfilingInfo WaitForEvents SetEventCallback
        EnqueueMarkerWithWaitList EnqueueBarrierWithWaitList EnqueueNDRangeKernel
        EnqueueFillBuffer EnqueueCopyBuffer
        EnqueueCopyBufferToImage EnqueueCopyImageToBuffer EnqueueReadBuffer EnqueueWriteBuffer
        EnqueueReadBufferRect EnqueueWriteBufferRect EnqueueReadImage EnqueueWriteImage
        EnqueueMapBuffer EnqueueUnmapMemObject
    """.split()
)

cdef Functions api


def driver_functions():
    """Return the address of each function. OpenCL 1.2 has no SVM and no clones: those are 0."""
    addresses = dict.fromkeys(FUNCTION_NAMES, 0)
    for library in reversed(opencl_libraries()):
        for name in FUNCTION_NAMES:
            if hasattr(library, name):
                addresses[name] = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return addresses


def use_functions(addresses):
    """Make every later call through these addresses. Tests put wrappers of the driver here."""
    ordered = [addresses[name] for name in FUNCTION_NAMES]
    table = bytes((ctypes.c_void_p * len(ordered))(*ordered))
    assert len(table) == sizeof(Functions)
    memcpy(&api, <const char *>table, sizeof(Functions))


use_functions(driver_functions())
