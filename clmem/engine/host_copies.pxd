cimport numpy as cnp

from .handles cimport Handle
from .layouts cimport Layout
from .queues cimport Queue

cdef cnp.ndarray contents_of(Handle handle, Layout layout)
cdef object read(Handle handle, Layout layout, Queue queue, cnp.ndarray out, list gates)
cdef object start_read(Handle handle, Layout layout, Queue queue, cnp.ndarray out)
cdef bint write(Handle handle, Layout layout, cnp.ndarray array) except -1
