from .opencl cimport cl_int

cdef list mark_queues(queues)
cdef cl_int status_of_all(list markers) except? -1
