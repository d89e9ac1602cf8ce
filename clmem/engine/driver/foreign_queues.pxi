# Calls on a queue that no pool tracks.
#
# pyopencl's own versions let go of the GIL, and abort the exit if a daemon thread is inside one.

def read_buffer(queue, memory, size_t start, cnp.ndarray out not None):
    """Fill a contiguous array. This waits in the driver, where Ctrl-C cannot reach."""
    cdef cl_queue reader = address_of(queue)
    cdef cl_mem source = address_of(memory)
    cdef size_t nbytes = cnp.PyArray_NBYTES(out)
    cdef void *target = cnp.PyArray_DATA(out)
    cdef cl_int code
    assert cnp.PyArray_IS_C_CONTIGUOUS(out)
    enter_driver()
    with nogil:
        code = api.EnqueueReadBuffer(reader, source, True, start, nbytes, target, 0, NULL, NULL)
        leave_driver()
    check(code, "clEnqueueReadBuffer")
