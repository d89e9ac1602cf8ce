cimport cython
from libc.stdint cimport int64_t

from .core cimport Engine
from .handles cimport Handle
from .queues cimport Command, Queue
from .reads cimport Read
from .state cimport PoolState


@cython.final
cdef class CopyQueues:
    cdef PoolState state
    # Taken at first use.
    cdef Queue _upload
    cdef Queue _download

    cdef Queue upload(self)
    cdef Queue download(self)
    cdef put_back(self)


@cython.final
cdef class Round:
    cdef Engine engine
    cdef object cls
    cdef CopyQueues queues
    cdef bint device_lags
    # Of this round and of the earlier ones in flight.
    cdef Py_ssize_t uploads_in_flight
    cdef list uploads
    # The commands that copy straight from the source's arrays.
    cdef list sends
    cdef list reads
    # What the step returned, with a `Read` in place of each handle.
    cdef object outcome
    # Its last read or, with nothing to read, a marker. A step may return another pool's buffer.
    cdef Command last
    cdef PoolState last_state
    cdef bint is_large
    cdef int64_t device_bytes
    cdef int64_t pinned_bytes

    cdef start(self, step, bint spreads, item)
    cdef wait_for_sends(self)
    cdef upload(self, item, int depth)
    cdef Handle upload_apart(self, array)
    cdef read(self, value, int depth)
    cdef Read read_handle(self, Handle handle)
    cdef bint may_copy_apart(self, int64_t nbytes) noexcept
    cdef bint another_would_fit(self) noexcept
    cdef bint is_retired(self) noexcept
    cdef bint try_retire(self) except -1
    cdef finish(self)
    cdef forget(self)


cdef CopyQueues new_copy_queues(PoolState state)
cdef Round new_round(Engine engine, cls, CopyQueues queues, list earlier, bint device_lags)
