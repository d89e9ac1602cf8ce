# Turns Python's and NumPy's values into the bytes of a parameter that is passed by value.

# For each `Element`. These are the standard sizes, with which `struct` checks every range.
cdef tuple PACKERS = (None, *[struct.Struct(f"={code}").pack for code in "bBhHiIqQefd"])


cdef cnp.dtype scalar_dtype(value):
    """Return the dtype of a NumPy scalar, or of an array with no axis. Else return None."""
    if cnp.PyArray_Check(value):
        return None if cnp.PyArray_NDIM(<cnp.ndarray>value) else (<cnp.ndarray>value).descr
    return cnp.PyArray_DescrFromScalar(value) if isinstance(value, cnp.generic) else None


cdef bytes bytes_of(scalar):
    cdef Py_buffer view
    PyObject_GetBuffer(scalar, &view, PyBUF_SIMPLE)
    try:
        return (<char *>view.buf)[: view.len]
    finally:
        PyBuffer_Release(&view)


@cython.final
cdef class ValueType:
    """How one parameter takes values. Python is asked once about each dtype."""

    # A `Parameter`, which explains the next fields, and its `ParameterRefusals`.
    cdef object parameter
    cdef object refusals
    cdef bint converts
    cdef Element element
    cdef Py_ssize_t lanes
    cdef Py_ssize_t size
    # The class of the NumPy scalars that have this very type, or None.
    cdef object scalar_class
    # The type that the user has declared to pyopencl, if any. A value becomes that first.
    cdef ValueType declared
    cdef cnp.dtype declared_dtype
    # What `pack_number` turns an ordinary number into, with no further step. Else NO_ELEMENT.
    cdef Element direct_element
    # By dtype, whether its scalars are passed as their bytes.
    cdef dict verdicts

    def __init__(self, parameter):
        datatype = parameter.datatype
        self.parameter, self.refusals, self.verdicts = parameter, parameter.refusals, {}
        self.element, self.lanes = element_named(datatype.element), datatype.lanes
        self.converts, self.size = parameter.converts, datatype.size
        self.scalar_class = datatype.scalar_class
        if parameter.declared is not None:
            self.declared = ValueType(parameter.as_declared())
            self.declared_dtype = parameter.declared
            if self.declared.scalar_class is self.scalar_class or not self.size:
                self.direct_element = self.declared.direct_element
        elif self.converts and self.lanes == 1:
            self.direct_element = self.element

    cdef bytes pack(self, value):
        if type(value) is self.scalar_class:
            return bytes_of(value)
        if cnp.PyArray_Check(value):
            require_unmasked(value, self.refusals.label)
        if self.declared is not None:
            value = self.as_declared(value)
        if self.converts:
            return self.convert(value)
        if scalar_dtype(value) is None:
            raise self.refusals.no_type_on_record(value)
        cdef bytes packed = self.convert(value)
        if packed != bytes_of(value):
            raise self.refusals.other_scalar_type(value)
        return packed

    cdef object as_declared(self, value):
        if self.declared.lanes == 2 and is_real(value):
            value = complex(value)
        cdef bytes packed = self.declared.convert(value)
        return make_scalar(<char *>packed, self.declared_dtype, NULL)

    cdef bytes convert(self, value):
        cdef cnp.dtype dtype = scalar_dtype(value)
        if dtype is not None:
            verdict = self.verdicts.get(dtype)
            if verdict is None:
                verdict = self.verdicts[dtype] = self.parameter.takes_bytes_of(dtype)
            if verdict:
                return bytes_of(value)
        if self.element == NO_ELEMENT:
            raise self.refusals.not_its_struct(value, dtype)
        if self.lanes == 1:
            return self.convert_number(value)
        if self.lanes == 2 and isinstance(value, (complex, cnp.complexfloating)):
            value, dtype = (value.real, value.imag), None
        if dtype is not None or not isinstance(value, (tuple, list, cnp.ndarray)):
            raise self.refusals.not_a_vector(value, dtype)
        cdef list lanes = list(value)
        if len(lanes) != self.lanes:
            raise self.refusals.other_lane_count(len(lanes))
        cdef bytes packed = b"".join([self.convert_number(lane) for lane in lanes])
        return packed if len(packed) == self.size else packed.ljust(self.size, b"\0")

    cdef bytes convert_number(self, value):
        cdef uint64_t packed
        cdef size_t size = pack_number(self.element, value, &packed)
        if size:
            return (<char *>&packed)[:size]
        if cnp.PyArray_Check(value):
            require_unmasked(value, self.refusals.label)
        cdef cnp.dtype dtype = scalar_dtype(value)
        if dtype is not None and dtype.kind in b"biuf":
            value = value.item()
        if not (is_real(value) if self.element >= HALF else is_integer(value)):
            raise self.refusals.not_a_number(value)
        try:
            return PACKERS[self.element](value)
        except (struct.error, OverflowError):
            raise self.refusals.out_of_range(value) from None


cdef extern from "numpy/arrayobject.h":
    object make_scalar "PyArray_Scalar" (void *data, cnp.dtype dtype, PyObject *base)


cdef bint is_integer(value) except -1:
    return isinstance(value, int) or isinstance(value, numbers.Integral)


cdef bint is_real(value) except -1:
    return isinstance(value, (int, float)) or isinstance(value, numbers.Real)
