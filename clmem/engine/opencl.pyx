"""The one table of OpenCL functions, the driver's errors, and owners of its objects."""

cimport cython
from libc.string cimport memcpy

from .system cimport enter_driver, is_finalizing, is_forked, leave_driver, set_signal

import ctypes
import sys

import pyopencl as cl

from ..errors import DeviceError, DriverShortageError

NAMES = tuple(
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
    """Return the address of each function, in the library that pyopencl has loaded.

    A second loader might see other drivers, so none is linked. OpenCL 1.2 has no SVM and no
    clones, and there those addresses are 0.
    """
    if sys.platform == "win32":
        libraries = [ctypes.WinDLL("OpenCL.dll")]
    else:
        # Oclgrind preloads itself. The handle of pyopencl's extension module reaches its loader.
        libraries = [ctypes.CDLL(None), ctypes.CDLL(sys.modules[cl.Context.__module__].__file__)]
    addresses = dict.fromkeys(NAMES, 0)
    for library in reversed(libraries):
        for name in NAMES:
            if hasattr(library, name):
                addresses[name] = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return addresses


def use_functions(addresses):
    """Make every later call through these addresses. Tests put wrappers of the driver here."""
    table = bytes((ctypes.c_void_p * len(NAMES))(*[addresses[name] for name in NAMES]))
    assert len(table) == sizeof(Functions)
    memcpy(&api, <const char *>table, sizeof(Functions))


use_functions(driver_functions())


cdef void *address_of(wrapper) except? NULL:
    return <void *><size_t>wrapper.int_ptr


cdef dict ERROR_NAMES = {
    code: name for name, code in vars(cl.status_code).items() if name.isupper()
}
cdef frozenset OUT_OF_MEMORY = frozenset((
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
))


cdef str describe_error(cl_int code, str routine):
    return f"{routine} failed: {ERROR_NAMES.get(code, code)}"


cdef str describe_status(cl_int status):
    # Not with a name: a user event may fail with any number, which then means something else.
    if status == CONTEXT_LOST:
        return f"status {status} (an illegal memory access, which ends the whole context)"
    return f"status {status}"


def driver_error(code, str description):
    """Return clmem's error for a call that the driver refused with `code`."""
    if code in OUT_OF_MEMORY:
        return DriverShortageError(description)
    if code == INVALID_CONTEXT:
        description += ". Keep a reference to the Context: on Intel a queue does not hold it."
    return DeviceError(f"The OpenCL driver refused a call: {description}")


cdef int fail(cl_int code, str routine) except -1:
    raise driver_error(code, describe_error(code, routine))


cdef cl_flags properties_of(cl_queue queue) except? 0xFFFF:
    cdef cl_flags properties = 0
    check(
        api.GetCommandQueueInfo(queue, QUEUE_PROPERTIES, sizeof(properties), &properties, NULL),
        "clGetCommandQueueInfo",
    )
    return properties


cdef enqueue_marker(cl_queue queue, cl_uint count, cl_event *waits, cl_event *event):
    check(api.EnqueueMarkerWithWaitList(queue, count, waits, event), "clEnqueueMarkerWithWaitList")


cdef cl_int status_of(cl_event event) except? -1:
    """Return 0 for a completed event, a negative code for a failed one, else a positive one."""
    cdef cl_int status = 0
    cdef cl_int code = api.GetEventInfo(event, EVENT_STATUS, sizeof(status), &status, NULL)
    if code == CONTEXT_LOST:
        return code
    check(code, "clGetEventInfo")
    return status


cdef cl_int synchronize(cl_uint count, cl_event *events) except? -1:
    """Wait for events that are known to have ended. Return 0, or a negative code if any failed.

    A polled status is no synchronization point, but a wait is, and it returns at once.
    """
    cdef cl_int code = api.WaitForEvents(count, events)
    # Intel shows a command behind a failed event as complete, and owns up only here.
    if code != FAILED_WAIT_LIST and code != CONTEXT_LOST:
        check(code, "clWaitForEvents")
    return code


cdef void on_event_end(cl_event event, cl_int status, void *signal) noexcept nogil:
    set_signal(<Signal *>signal)


cdef cl_int set_callback(cl_event event, Signal *signal) noexcept:
    """Have the driver set `signal` when `event` ends. Some drivers don't if it fails."""
    return api.SetEventCallback(event, COMPLETE, on_event_end, signal)


cdef void release_blocking(Plain release, void *target) noexcept:
    """Release a driver's object, unless it is better left to the operating system."""
    if target != NULL and not (is_forked() or is_finalizing()):
        enter_driver()
        # NVIDIA waits for the running kernel here, so the GIL must be free.
        with nogil:
            release(target)
            leave_driver()


@cython.no_gc
cdef class Memory:
    """One reference to a buffer or an image. Dropping it may block, so not under a lock."""

    def __dealloc__(self):
        release_blocking(api.ReleaseMemObject, self.mem)

    cdef cl_uint count(self, cl_uint query) except? 0:
        cdef cl_uint count = 0
        check(
            api.GetMemObjectInfo(self.mem, query, sizeof(count), &count, NULL), "clGetMemObjectInfo"
        )
        return count

    cdef void release_now(self) noexcept:
        """For a sub-buffer, whose release does not block."""
        api.ReleaseMemObject(self.mem)
        self.mem = NULL


cdef Memory create_buffer(cl_context context, cl_flags flags, int64_t size):
    cdef cl_int code = 0
    cdef Memory memory = Memory.__new__(Memory)
    memory.mem, memory.size = api.CreateBuffer(context, flags, size, NULL, &code), size
    check(code, "clCreateBuffer")
    return memory


cdef Memory retain_memory(cl_mem mem):
    cdef Memory memory = Memory.__new__(Memory)
    check(api.RetainMemObject(mem), "clRetainMemObject")
    memory.mem = mem
    return memory


@cython.no_gc
cdef class Event:
    """One reference to an event. Unlike pyopencl's for a transfer, dropping it never waits."""

    def __dealloc__(self):
        if self.event != NULL and not is_forked():
            api.ReleaseEvent(self.event)


cdef Event retain_event(cl_event event):
    cdef Event owner = Event.__new__(Event)
    check(api.RetainEvent(event), "clRetainEvent")
    owner.event = event
    return owner
