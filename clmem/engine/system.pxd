cimport cython
from cpython.pythread cimport PyThread_type_lock


cdef extern from "portable.h" nogil:
    void yield_processor "clmem_yield_processor" ()
    bint is_finalizing "clmem_is_finalizing" ()


cdef struct Signal:
    # Locked while the signal is clear.
    PyThread_type_lock wake
    # Guards `is_set`.
    PyThread_type_lock guard
    bint is_set
    # Another that is set with it, or NULL.
    Signal *also
    Signal *next_spare


cdef Signal *new_signal() except NULL
cdef void free_signal(Signal *signal) noexcept
cdef Signal *take_signal() except NULL
cdef void put_back_signal(Signal *signal) noexcept
cdef void set_signal(Signal *signal) noexcept nogil
cdef bint wait_for_signal(Signal *signal, double seconds) noexcept nogil
cdef void sleep(double seconds) noexcept nogil
cdef nap()

cdef Signal *worker_signal
cdef Signal *worker_hurry
cdef void wake_worker() noexcept

cdef void enter_driver() noexcept nogil
cdef void leave_driver() noexcept nogil
cdef int threads_in_driver() noexcept nogil

cpdef bint is_forked() noexcept
cdef require_usable(bint is_closed)
cpdef require_unforked()


@cython.final
cdef class Lock:
    cdef unsigned long holder
    cdef bint was_collecting

    cdef acquire(self)
    cdef void release(self) noexcept
    cdef void resume_collector(self) noexcept
    cdef void pause_collector(self) noexcept
