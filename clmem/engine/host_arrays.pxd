cimport numpy as cnp


cpdef cnp.ndarray as_array(value, str caller, dtype=*)
cpdef require_unmasked(value, str caller)
