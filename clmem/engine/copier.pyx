"""Copies large host arrays with several threads: one alone is far slower than the bus."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from libc.string cimport memcpy

from .system cimport (
    Signal,
    free_signal,
    is_finalizing,
    new_signal,
    set_signal,
    wait_for_signal,
    yield_processor,
)

import threading

# Below this, waking threads costs more than they save.
cdef int64_t PARALLEL_FROM = 1 << 20
cdef int64_t SMALLEST_PIECE = 256 << 10
# A small piece is finished sooner than a caller that went to sleep would wake.
cdef double SPIN_SECONDS = 200e-6
# A shorter copy is over sooner than another thread could take the GIL and give it back.
cdef int64_t FREES_GIL_FROM = 256 << 10


@cython.no_gc
@cython.final
@cython.internal
cdef class Helper:
    """The state of a thread that copies one piece at a time, and never needs the GIL for it."""

    cdef Signal *has_work
    cdef Signal *is_done
    cdef char *target
    cdef char *source
    # Negative to end the thread.
    cdef int64_t nbytes
    cdef unsigned long starter
    cdef bint is_green

    def __cinit__(self):
        self.starter = PyThread_get_thread_ident()
        self.has_work, self.is_done = new_signal(), new_signal()

    def __dealloc__(self):
        free_signal(self.has_work)
        free_signal(self.is_done)

    def serve(self):
        # A green thread would put its starter to sleep too.
        self.is_green = PyThread_get_thread_ident() == self.starter
        with nogil:
            while not self.is_green and wait_for_signal(self.has_work, -1) and self.nbytes >= 0:
                memcpy(self.target, self.source, self.nbytes)
                set_signal(self.is_done)

    cdef void start(self, char *target, char *source, int64_t nbytes) noexcept:
        self.target, self.source, self.nbytes = target, source, nbytes
        set_signal(self.has_work)

    cdef void finish(self) noexcept:
        cdef double deadline = monotonic() + SPIN_SECONDS
        with nogil:
            # A thread that is slow to wake loses its piece to the caller.
            if wait_for_signal(self.has_work, 0):
                memcpy(self.target, self.source, self.nbytes)
                return
            while not wait_for_signal(self.is_done, 0 if monotonic() < deadline else -1):
                yield_processor()


@cython.no_gc
cdef class Copier:
    """Its threads start with the first large copy, and end when the pool closes."""

    def __init__(self, int most_threads):
        self.most_threads, self.helpers, self.threads = most_threads, [], []

    cdef list take_helpers(self, int64_t nbytes):
        """Return the helpers for a copy, or None if this thread is to make it alone."""
        cdef Py_ssize_t wanted = min(self.most_threads, nbytes // SMALLEST_PIECE) - 1
        if nbytes < PARALLEL_FROM or self.is_taken or self.is_closed or is_finalizing():
            return None
        self.is_taken = True
        try:
            while len(self.helpers) < wanted:
                # Listed first, so that it is ended even if Ctrl-C cuts the start short.
                self.helpers.append(Helper())
                thread = threading.Thread(
                    target=self.helpers[-1].serve, name="clmem-copy", daemon=True
                )
                thread.start()
                if (<Helper>self.helpers[-1]).is_green:
                    raise RuntimeError
                self.threads.append(thread)
        except BaseException as error:
            (<Helper>self.helpers.pop()).start(NULL, NULL, -1)
            if not isinstance(error, RuntimeError):  # What no thread takes, the caller copies.
                self.put_back_helpers()
                raise
        return self.helpers[:wanted]

    cdef void put_back_helpers(self) noexcept:
        self.is_taken = False
        if self.is_closed:
            self.close()

    cdef copy(self, char *target, char *source, int64_t nbytes, on_piece=None):
        """Copy bytes, and call ``on_piece(start, nbytes)`` for each part as soon as it is ready."""
        cdef list helpers = self.take_helpers(nbytes)
        cdef Py_ssize_t count = len(helpers or ()), finished = 0, index
        cdef int64_t step = (nbytes // (count + 1)) & -4096, own = nbytes - count * step
        for index in range(count):
            (<Helper>helpers[index]).start(
                target + own + index * step, source + own + index * step, step
            )
        try:
            if own < FREES_GIL_FROM:
                memcpy(target, source, own)
            else:
                with nogil:
                    memcpy(target, source, own)
            if on_piece is not None:
                on_piece(0, own)
            while finished < count:
                (<Helper>helpers[finished]).finish()
                finished += 1
                if on_piece is not None:
                    on_piece(own + (finished - 1) * step, step)
        finally:
            for index in range(finished, count):
                (<Helper>helpers[index]).finish()
            if helpers is not None:
                self.put_back_helpers()

    cdef void close(self) noexcept:
        """End the threads, at once or after the copy that has them."""
        self.is_closed = True
        while self.helpers and not self.is_taken:
            (<Helper>self.helpers.pop()).start(NULL, NULL, -1)

    cdef join(self):
        while self.threads and not self.helpers:
            self.threads.pop().join()
