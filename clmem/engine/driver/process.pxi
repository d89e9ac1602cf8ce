# What is true of the whole process: whether it has forked, and which threads are in the driver.

cdef extern from "driver/portable.h" nogil:
    void yield_processor "clmem_yield_processor" ()
    void sleep "clmem_sleep" (double seconds)
    bint is_finalizing "clmem_is_finalizing" ()

# Threads that are inside the driver without the GIL. It must not unload under them at exit.
cdef int driver_threads = 0
cdef PyThread_type_lock driver_threads_guard = PyThread_allocate_lock()


cdef int count_driver_threads(int change) noexcept nogil:
    global driver_threads
    PyThread_acquire_lock(driver_threads_guard, WAIT_LOCK)
    driver_threads += change
    cdef int count = driver_threads
    PyThread_release_lock(driver_threads_guard)
    return count


cdef void enter_driver() noexcept nogil:
    count_driver_threads(1)


cdef void leave_driver() noexcept nogil:
    count_driver_threads(-1)


cdef int threads_in_driver() noexcept nogil:
    return count_driver_threads(0)


cdef bint has_used_opencl = False
cdef bint has_forked = False


cpdef bint is_forked() noexcept:
    """Return whether this process is a fork of one that had used OpenCL."""
    return has_forked


cdef require_usable(bint is_closed):
    require_unforked()
    if is_closed:
        raise ClosedError("This pool is closed. Make a new one.")


cpdef require_unforked():
    """Call before using OpenCL."""
    global has_used_opencl
    if has_forked:
        raise DeviceError(
            "OpenCL cannot be used in a forked child of a process that has used it. "
            "Start workers with multiprocessing's 'spawn' method, and give each its own pool."
        )
    has_used_opencl = True


def _after_fork():
    global has_forked
    has_forked = has_used_opencl


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
