# Driver calls that check their result, and the errors that they raise.

cdef void *address_of(wrapper) except? NULL:
    return <void *><size_t>wrapper.int_ptr


cdef dict ERROR_NAMES = {
    code: name for name, code in vars(cl.status_code).items() if name.isupper()
} | {DEVICE_RESET: "a reset of the device (a kernel may have run for too long)"}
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
    if status == DEVICE_RESET:
        return ERROR_NAMES[DEVICE_RESET]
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


cdef inline int check(cl_int code, str routine) except -1:
    return fail(code, routine) if code else 0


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


cdef cl_int status_or_refusal(cl_event event) noexcept nogil:
    """Like `status_of`, but a refusal to say counts as a failure."""
    cdef cl_int status = 0
    return api.GetEventInfo(event, EVENT_STATUS, sizeof(status), &status, NULL) or status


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


cdef query_memory(cl_mem mem, cl_uint query, size_t size, void *answer):
    check(api.GetMemObjectInfo(mem, query, size, answer, NULL), "clGetMemObjectInfo")
