from .operations cimport Operation

cdef Operation with_temporaries(Operation launch, keep)
