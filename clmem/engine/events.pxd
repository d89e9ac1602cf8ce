from .operations cimport Operation


cdef object copy_event(Operation operation)
