"""The methods of `Pool` that every round calls. A Python frame would double the cost of some."""

cimport cython
cimport numpy as cnp

from .core cimport Engine
from .handles cimport Handle, require_alive
from .host_arrays cimport as_array

from pyopencl.array import Array

cnp.import_array()


cdef class PoolFront:
    """A base of `Pool`. `convert_and_launch` is given the launches that the engine declines."""

    cdef Engine engine
    cdef object buffer_type
    cdef object convert_and_launch

    def __init__(self, Engine engine not None, buffer_type, convert_and_launch):
        self.engine, self.buffer_type = engine, buffer_type
        self.convert_and_launch = convert_and_launch

    @classmethod
    def __class_getitem__(cls, buffer_type):
        """For type checkers, which are told the class of the buffers."""
        return cls

    @cython.binding(True)
    def empty(self, shape, dtype, *, queue=None):
        """Return a buffer that may hold old data."""
        return self.engine.allocate(self.buffer_type, shape, dtype, queue)

    @cython.binding(True)
    def empty_like(self, prototype, dtype=None, *, queue=None):
        """Return `empty` of an array's shape and dtype, on its queue if it is this pool's."""
        cdef Handle handle
        if isinstance(prototype, Handle):
            handle = prototype
            require_alive(handle)
            if queue is None and handle.state is self.engine.state:
                queue = handle.queue_wrapper
            prototype = handle.layout
        elif not (cnp.PyArray_Check(prototype) or isinstance(prototype, Array)):
            prototype = as_array(prototype, "empty_like()")
        dtype = prototype.dtype if dtype is None else dtype
        return self.engine.allocate(self.buffer_type, prototype.shape, dtype, queue)

    @cython.binding(True)
    def upload(self, array, dtype=None, *, queue=None):
        """Return a buffer with a copy of `array`, which is yours again on return."""
        return self.engine.upload(self.buffer_type, array, dtype, queue)

    @cython.binding(True)
    def run(
        self, kernel, global_size, *args, local_size=None, global_offset=None, round_up=False,
        queue=None, wait_for=None,
    ):
        """Launch `kernel` behind the earlier commands on its buffers, and return its event."""
        event = self.engine.launch(
            kernel, global_size, args, local_size, global_offset, round_up, queue, wait_for
        )
        if event is None:
            return self.convert_and_launch(
                self.engine, kernel, global_size, args, local_size, global_offset, round_up, queue,
                wait_for,
            )
        return event
