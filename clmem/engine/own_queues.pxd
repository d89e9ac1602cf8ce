cimport cython

from .opencl cimport cl_context, cl_device, cl_flags
from .queues cimport Queue
from .tracker cimport Tracker


@cython.final
cdef class OwnQueues:
    cdef Tracker tracker
    cdef cl_context context
    cdef cl_device device
    cdef cl_flags properties
    cdef bint is_closed
    # None until their first use.
    cdef Queue private_if_made
    cdef Queue _restoring
    cdef Queue _guarding
    cdef Queue _other_pools
    # Those that no stream has now.
    cdef list _spare

    cdef Queue private(self)
    cdef Queue restoring(self)
    cdef Queue guarding(self)
    cdef Queue other_pools(self)
    cdef Queue take_for_stream(self)
    cdef put_back(self, Queue queue)
    cdef Queue create(self)
    cdef void close(self) noexcept
