# Reads the usual forms of shapes, dtypes and numbers. Python converts or refuses the others.

# OpenCL's scalar types, in the order of `layout.SCALAR_DTYPES`.
cdef enum Element:
    NO_ELEMENT, CHAR, UCHAR, SHORT, USHORT, INT, UINT, LONG, ULONG, HALF, FLOAT, DOUBLE

cdef object BYTE = np.dtype(np.uint8)
cdef Py_ssize_t most_axes = MOST_AXES
cdef Py_ssize_t MOST_TYPES = 1024
# A layout of each dtype, by what named that: a class, a string or a dtype.
cdef dict layouts = {}
# A loop asks for the same one again and again.
cdef object last_name = None
cdef Layout last_layout = None
cdef frozenset NUMPY_INTEGERS = frozenset(np.dtype(code).type for code in "bBhHiIlLqQ")
cdef frozenset NUMPY_REALS = frozenset((np.float16, np.float32, np.float64))


cdef Element element_named(name) except *:
    return <Element><int>element_number(name)


cdef int64_t natural_number(value) except? -1:
    """Return an integer of any type but bool, or a negative number if it is none or too big."""
    cdef int overflow = 0
    if type(value) is not int:
        if type(value) is bool:
            return -1
        try:
            value = PyNumber_Index(value)
        except TypeError:
            return -1
    return PyLong_AsLongLongAndOverflow(value, &overflow)


cdef size_t pack_number(Element element, value, uint64_t *packed) except? 0:
    """Store an ordinary number that `element` can hold, and return its size. Else return 0."""
    cdef int overflow = 0
    cdef long long integer
    cdef double real
    cdef float single
    if type(value) is float:
        real = value
    elif type(value) is int or type(value) in NUMPY_INTEGERS:
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return 0
        if CHAR <= element <= ULONG:
            return pack_integer(element, integer, packed)
        real = <double>integer
    elif type(value) in NUMPY_REALS:
        real = value
    else:
        return 0
    if element == DOUBLE:
        memcpy(packed, &real, 8)
        return 8
    single = <float>real
    memcpy(packed, &single, 4)
    return 4 if element == FLOAT and (isinf(real) or not isinf(single)) else 0


cdef size_t pack_integer(Element element, long long value, uint64_t *packed) noexcept:
    cdef size_t size = 1 << ((element - CHAR) // 2)
    cdef bint is_signed = (element - CHAR) % 2 == 0
    # What is left of a number in range, once its own bits are shifted out, is its sign.
    cdef long long rest = value >> min(63, <int>size * 8 - is_signed)
    cdef uint8_t byte = <uint8_t>value
    cdef uint16_t half = <uint16_t>value
    cdef uint32_t word = <uint32_t>value
    if size == 1:
        memcpy(packed, &byte, 1)
    elif size == 2:
        memcpy(packed, &half, 2)
    elif size == 4:
        memcpy(packed, &word, 4)
    else:
        packed[0] = <uint64_t>value
    return size if rest == 0 or (is_signed and rest == -1) else 0


@cython.no_gc
@cython.freelist(32)
@cython.final
cdef class Layout:
    """A checked shape and dtype. It never changes, and handles may share it."""

    cdef readonly tuple shape
    cdef readonly cnp.dtype dtype
    cdef int64_t itemsize
    # At most one more than MOST_BYTES, which then never fits.
    cdef int64_t nbytes
    # The scalar type that the dtype is, or is a vector of.
    cdef Element element
    cdef bint is_scalar
    # Worked out at first use.
    cdef tuple _strides

    def __str__(self):
        return describe_layout(self.shape, self.dtype)

    cdef tuple strides(self):
        """Return those of C order."""
        if self._strides is None:
            self._strides = c_strides(self.shape, self.itemsize)
        return self._strides

    cdef Layout reshaped(self, tuple shape, int64_t nbytes):
        cdef Layout other = Layout.__new__(Layout)
        other.shape, other.nbytes, other.dtype = shape, nbytes, self.dtype
        other.itemsize, other.element, other.is_scalar = self.itemsize, self.element, self.is_scalar
        return other

    cdef Layout with_shape(self, shape):
        """Return the layout for another shape, or None unless that is a few small integers."""
        cdef tuple extents = tuple(shape) if type(shape) in (tuple, list) else (shape,)
        cdef int64_t extent, nbytes = self.itemsize
        cdef bint is_empty = False, are_ints = True
        for item in extents:
            extent = natural_number(item)
            if extent < 0 or <double>extent * nbytes > MOST_BYTES:
                return None
            nbytes *= extent or 1
            is_empty |= extent == 0
            are_ints &= type(item) is int
        if len(extents) > most_axes:
            return None
        extents = extents if are_ints else tuple([int(item) for item in extents])
        return self.reshaped(extents, 0 if is_empty else nbytes)

    cdef bint has_shape(self, shape) except -1:
        if type(shape) is int:
            return len(self.shape) == 1 and shape == self.shape[0]
        # Not by equality: 2.0 and True equal integers, but are no extents.
        return shape is self.shape

    cdef bint has_shape_of(self, cnp.ndarray array) except -1:
        if cnp.PyArray_NDIM(array) != len(self.shape):
            return False
        for axis in range(len(self.shape)):
            if natural_number(self.shape[axis]) != cnp.PyArray_DIM(array, axis):
                return False
        return True


cdef Layout known_layout_of(dtype):
    """Return a layout of some shape with this dtype, or None if it has not been checked."""
    if dtype is last_name:
        return last_layout
    cdef bint is_dtype = isinstance(dtype, cnp.dtype)
    if not (is_dtype or isinstance(dtype, type) or type(dtype) is str):
        return None
    cdef Layout layout = layouts.get(dtype)
    if is_dtype and layout is not None and layout.dtype is not dtype:
        # Equal dtypes may differ in their scalar type and their metadata.
        layout = layout.reshaped(layout.shape, layout.nbytes)
        layout.dtype = dtype
    return layout


cdef Layout layout_of(shape, dtype):
    global last_name, last_layout
    cdef Layout layout = known_layout_of(dtype)
    if layout is not None and not layout.has_shape(shape):
        layout = layout.with_shape(shape)
    if layout is None:
        return checked_in_python(shape, dtype)
    # Only as a pair: a finalizer or another thread may have been here since the lookup.
    last_name, last_layout = dtype, layout
    return layout


cdef Layout layout_like(cnp.ndarray array):
    if array.descr is last_name and last_layout.has_shape_of(array):
        return last_layout
    return layout_of((<object>array).shape, array.descr)


cdef Layout checked_in_python(shape, dtype):
    cdef Layout layout = Layout.__new__(Layout)
    layout.shape, checked = checked_layout(shape, dtype)
    layout.dtype, layout.itemsize = checked, checked.itemsize
    layout.nbytes = min(math.prod(layout.shape) * checked.itemsize, MOST_BYTES + 1)
    layout.element = element_named(element_of(checked))
    layout.is_scalar = layout.element != NO_ELEMENT and checked.names is None
    if isinstance(dtype, (type, str, cnp.dtype)) and not np.dtype(dtype).shape:
        if len(layouts) >= MOST_TYPES:
            layouts.clear()
        layouts[dtype] = layout
    return layout


# So that not even the first round of a loop leaves the engine.
for code in "?bBhHiIlLqQefdFD":
    checked_in_python(0, np.dtype(code))
    checked_in_python(0, np.dtype(code).type)
del code
