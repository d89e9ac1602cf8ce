from .handles cimport Handle

cdef object copy_in_pool(Handle target, Handle source, queue_wrapper, list gates, keep)
cdef object copy_between_pools(Handle target, Handle source, queue_wrapper, list gates)
