from .handles cimport Handle

cdef object copy(Handle target, Handle source, queue_wrapper, list gates, keep)
