cimport numpy as cnp
from libc.stdint cimport int64_t

from .copier cimport Copier
from .handles cimport Handle
from .layouts cimport Layout
from .ordering cimport DeviceBlock
from .queues cimport Command, Queue
from .state cimport PoolState

cdef bint is_staged(PoolState state, cnp.ndarray array) except -1
cdef send(Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates)
cdef Command start_send(Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates)
cdef cnp.ndarray new_result(PoolState state, Layout layout)
cdef object receive(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates)
cdef object start_transfer(
    Handle handle, Layout layout, Queue queue, cnp.ndarray array, list gates, bint to_device
)
cdef Command start_read(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates)
cdef Command copy_block(PoolState state, DeviceBlock block, array, int64_t nbytes, bint to_device)
cdef assign(Copier copier, cnp.ndarray target, cnp.ndarray source)
