# The lock of a pool.

cdef extern from "Python.h":
    int PyGC_Enable()
    int PyGC_Disable()

# The lock that the thread with the GIL holds, or NULL.
cdef void *held_lock = NULL


@cython.final
@cython.no_gc
cdef class Lock:
    """No Python code runs under it. Use `with`, except where every round of a loop would pay.

    The GIL guards its fields, so taking it costs no system call. It is contended only while its
    holder has let go of the GIL for a driver call. The collector is paused meanwhile, because
    before Python 3.12 any allocation could start it, and so run finalizers.
    """

    cdef unsigned long holder
    cdef bint was_collecting
    # Dropping or calling these may block, or run Python code. So that waits for the next release.
    cdef list trash
    cdef list calls

    def __cinit__(self):
        self.trash, self.calls = [], []

    def __enter__(self):
        self.acquire()

    def __exit__(self, exception_type, exception, traceback):
        self.release()

    cdef acquire(self):
        cdef unsigned long thread = PyThread_get_thread_ident()
        if has_forked:
            require_unforked()
        while self.holder:
            # In the second case, the holder is a daemon thread that will never run again.
            if self.holder == thread or is_finalizing():
                raise Error("The pool is in the middle of a driver call that cannot return first.")
            nap()
        self.holder = thread
        self.pause_collector()

    cdef release(self):
        self.resume_collector()
        self.holder = 0
        while self.calls:
            self.calls.pop()()
        while self.trash:
            self.trash.pop()

    cdef drop_later(self, trash):
        self.trash.append(trash)

    cdef call_later(self, call):
        self.calls.append(call)

    cdef void pause_collector(self) noexcept:
        global held_lock
        self.was_collecting, held_lock = PyGC_Disable(), <void *>self

    cdef void resume_collector(self) noexcept:
        """Call also before letting go of the GIL, so that no other thread sees the pause."""
        global held_lock
        held_lock = NULL
        if self.was_collecting:
            PyGC_Enable()
