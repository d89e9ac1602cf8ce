cimport cython

from .handles cimport Handle
from .kernels cimport CompiledKernel, Geometry
from .opencl cimport cl_int, cl_mem
from .operations cimport Operand, Operation
from .state cimport PoolState


@cython.final
cdef class Launch(Operation):
    cdef readonly CompiledKernel kernel
    cdef tuple arguments
    cdef Geometry geometry
    # The pyopencl queue, and what must live until the kernel ends.
    cdef readonly object queue_wrapper
    cdef object keep
    # Whether any argument is not all of a block.
    cdef bint has_views

    cdef bint bind(self) except -1
    cdef bint accepts(self, Py_ssize_t index, Handle handle) except -1
    cdef bint find_queue(self) except -1
    cdef object run(self)
    cdef bint is_memory_plentiful(self) noexcept
    cdef str describe_sizes(self)
    cdef object geometry_error(self, cl_int code)
    cdef object resources_error(self)
    cdef set_arguments(self, list sub_buffers)
    cdef bint needs_sub_buffer(self, Operand operand) except -1
    cdef cl_mem memory_for(self, Operand operand, list sub_buffers) except? NULL


cdef Launch plan_launch(
    PoolState state, kernel, global_size, tuple arguments, local_size, global_offset,
    bint round_up, queue, default_queue, wait_for, keep,
)
