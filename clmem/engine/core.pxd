cimport numpy as cnp
from libc.stdint cimport int64_t

from .allocator cimport ImageType
from .handles cimport Handle
from .launch cimport Launch
from .layouts cimport Layout
from .queues cimport Queue
from .reads cimport Read
from .state cimport PoolState


cdef class Engine:
    cdef object __weakref__
    cdef readonly PoolState state
    cdef readonly object ladder, queue, context, device, traits

    cpdef allocate(
        self, cls, shape, dtype, queue, int64_t pitch=*, ImageType image=*, int64_t least=*
    )
    cpdef Handle lend_plain(self, nbytes, int flags, cnp.ndarray contents)
    cpdef upload(self, cls, value, dtype, queue)
    cpdef Read begin_read(self, Handle handle, queue, wait_for)
    cpdef launch(
        self, kernel, global_size, tuple arguments, local_size, global_offset, bint round_up, queue,
        wait_for, keep=*,
    )
    cpdef submit(self, Launch launch)
    cdef Handle blank(self, cls, Layout layout, queue)
    cdef give_block(self, Handle handle, int64_t least, bint is_lent, Queue queue)
