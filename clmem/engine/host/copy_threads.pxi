# Copies large host arrays with several threads: one alone is far slower than the bus.
#
# All take small pieces in turn from the front. So the front is ready, and can go to the device,
# while the rest is still being copied. And a thread that is slow to wake holds nothing up.

# Below this, waking threads costs more than they save.
cdef int64_t PARALLEL_FROM = 1 << 20
cdef int64_t BYTES_PER_TURN = 256 << 10
# A shorter copy is over sooner than another thread could take the GIL and give it back.
cdef int64_t FREES_GIL_FROM = 256 << 10

cdef enum:
    MOST_THREADS = 16


@cython.final
@cython.no_gc
cdef class CopyThreads:
    """Its helpers start with the first large copy, end when the pool closes, and need no GIL."""

    cdef int most_threads
    cdef list threads
    # Whether a copy has the helpers. The GIL guards this.
    cdef bint is_taken
    cdef bint is_closed
    # Thread 0 is the caller. Each wakes two more, since waking one is a system call.
    cdef Signal *has_work[MOST_THREADS]

    # Guards the rest.
    cdef PyThread_type_lock guard
    cdef int thread_count
    cdef char *target
    cdef char *source
    cdef int64_t nbytes
    # The first byte that no thread has taken, and the first that each is copying.
    cdef int64_t untaken
    cdef int64_t copying[MOST_THREADS]

    def __cinit__(self, int most_threads=1):
        self.most_threads, self.threads = min(most_threads, MOST_THREADS), []
        self.guard = PyThread_allocate_lock()
        if self.guard == NULL:
            raise MemoryError
        for thread in range(self.most_threads):
            self.has_work[thread], self.copying[thread] = new_signal(), INT64_MAX

    def __dealloc__(self):
        for thread in range(MOST_THREADS):
            free_signal(self.has_work[thread])
        if self.guard != NULL:
            PyThread_free_lock(self.guard)

    cdef copy(self, char *target, char *source, int64_t nbytes, on_ready=None, int64_t step=0):
        """Copy bytes. Call ``on_ready(start, nbytes)`` as each `step` or more of them are ready."""
        if nbytes >= PARALLEL_FROM and not (self.is_taken or self.is_closed or is_finalizing()):
            self.is_taken = True
            try:
                self.begin(target, source, nbytes)
                self.take_part(on_ready, nbytes if on_ready is None else step)
            finally:
                self.is_taken = False
            return
        if nbytes < FREES_GIL_FROM:
            memcpy(target, source, nbytes)
        else:
            with nogil:
                memcpy(target, source, nbytes)
        if on_ready is not None:
            on_ready(0, nbytes)

    cdef begin(self, char *target, char *source, int64_t nbytes):
        cdef int wanted = min(self.most_threads, nbytes // BYTES_PER_TURN)
        while len(self.threads) + 1 < wanted and not self.is_closed:
            arguments = len(self.threads) + 1, PyThread_get_thread_ident()
            thread = threading.Thread(
                target=self.serve, args=arguments, name="clmem-copy", daemon=True
            )
            # Listed first: if Ctrl-C cuts the start short, no second thread may get its number.
            self.threads.append(thread)
            try:
                thread.start()
            except RuntimeError:  # What no helper takes, the caller copies.
                self.threads.pop()
                break
        PyThread_acquire_lock(self.guard, WAIT_LOCK)
        self.target, self.source, self.nbytes, self.untaken = target, source, nbytes, 0
        self.thread_count = wanted
        PyThread_release_lock(self.guard)

    cdef take_part(self, on_ready, int64_t step):
        """Return or raise only when no helper uses the arrays any more."""
        cdef int64_t ready, told = 0, nbytes = self.nbytes
        with nogil:
            self.wake_after(0)
        try:
            while told < nbytes:
                with nogil:
                    ready = self.copy_until(min(told + step, nbytes))
                if on_ready is not None:
                    on_ready(told, ready - told)
                told = ready
        finally:
            if told < nbytes:
                with nogil:
                    self.copy_until(nbytes)

    cdef int64_t copy_until(self, int64_t wanted) noexcept nogil:
        """Help until the first `wanted` bytes are ready, and return how many are."""
        cdef int64_t ready = self.ready_bytes()
        while ready < wanted:
            if not self.take_turn(0):
                yield_processor()
            ready = self.ready_bytes()
        return ready

    def serve(self, int thread, unsigned long starter):
        # A green thread would put its starter to sleep too.
        if PyThread_get_thread_ident() == starter or not 0 < thread < self.most_threads:
            return
        with nogil:
            while not self.is_closed and wait_for_signal(self.has_work[thread], -1):
                self.wake_after(thread)
                while self.take_turn(thread):
                    pass

    cdef void wake_after(self, int thread) noexcept nogil:
        cdef int other, end = min(2 * thread + 3, self.thread_count)
        for other in range(2 * thread + 1, end):
            set_signal(self.has_work[other])

    cdef bint take_turn(self, int thread) noexcept nogil:
        """Copy the next piece, and return whether there was one."""
        PyThread_acquire_lock(self.guard, WAIT_LOCK)
        cdef int64_t start = self.untaken, nbytes = min(BYTES_PER_TURN, self.nbytes - start)
        self.untaken = start + nbytes
        self.copying[thread] = start if nbytes else INT64_MAX
        PyThread_release_lock(self.guard)
        if nbytes:
            memcpy(self.target + start, self.source + start, nbytes)
        return nbytes != 0

    cdef int64_t ready_bytes(self) noexcept nogil:
        """Only for thread 0, between its turns."""
        cdef int thread
        PyThread_acquire_lock(self.guard, WAIT_LOCK)
        cdef int64_t ready = self.untaken
        for thread in range(1, self.most_threads):
            ready = min(ready, self.copying[thread])
        PyThread_release_lock(self.guard)
        return ready

    cdef void close(self) noexcept:
        self.is_closed = True
        for thread in range(1, self.most_threads):
            set_signal(self.has_work[thread])

    cdef join(self):
        # A signal handler may close the pool in the middle of a copy that is starting one.
        for thread in [] if self.is_taken else list(self.threads):
            if thread.is_alive():
                thread.join()
