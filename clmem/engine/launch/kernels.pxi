# What a launch needs to know of a kernel and of its parameters.

# The values of `parameter.Kind`.
cdef enum Takes:
    TAKES_POINTER, TAKES_LOCAL, TAKES_IMAGE, TAKES_SAMPLER, TAKES_VALUE, TAKES_ANYTHING


@cython.final
cdef class Slot:
    """One parameter of a kernel."""

    # A `Parameter`, which explains the next fields, and its `ParameterRefusals`.
    cdef object parameter
    cdef object refusals
    cdef Py_ssize_t position
    cdef str label
    cdef Takes takes
    cdef bint is_written
    cdef int image_dimensions
    cdef ValueType value_type
    # The largest block that the driver takes for it, or 0 for any.
    cdef size_t most_bytes
    # What Python has found a pointer to read rightly: dtypes, and (dtype, 3) for rows of three.
    cdef set readable

    def __init__(self, parameter, size_t constant_share):
        self.parameter, self.refusals, self.readable = parameter, parameter.refusals, set()
        self.position, self.label = parameter.position, parameter.label
        self.takes, self.is_written = parameter.kind.value, parameter.is_written
        self.image_dimensions, self.value_type = parameter.image_dimensions, ValueType(parameter)
        self.most_bytes = constant_share if parameter.declaration.startswith("constant ") else 0

    cdef require(self, Takes takes, value):
        if self.takes != takes and self.takes != TAKES_ANYTHING:
            raise self.refusals.other_kind(value)

    cdef check_buffer(self, Handle buffer):
        cdef Layout layout = buffer.layout
        cdef Element element = self.value_type.element
        # Numbers go with any struct, since they have no fields to compare.
        if self.value_type.lanes == 3 or layout.element == NO_ELEMENT or not (
            layout.element == element or (layout.is_scalar and element == NO_ELEMENT)
        ):
            self.check_elements(layout.dtype, () if buffer.pitch else layout.shape, True)

    cdef check_elements(self, dtype, tuple shape, bint is_pooled):
        """Raise if the kernel would misread memory of this dtype and shape."""
        cdef int row = 3 if len(shape) > 1 and shape[-1] == 3 else 0
        key = (dtype, row) if row else dtype
        if key not in self.readable:
            self.parameter.check_elements(dtype, row, is_pooled)
            self.readable.add(key)


cdef class CompiledKernel:
    """Nothing else may set the arguments of its kernel object.

    A launch sets them and enqueues without letting go of the GIL, so any threads and any pools
    may share it. A subclass in Python prepares what is rare, once: see `_copy_for`.
    """

    cdef readonly object _signature
    # A `DriverKernel`, which holds `kernel`.
    cdef readonly object _owner
    cdef cl_kernel kernel
    cdef cl_context context
    cdef cl_device device
    cdef str name, caller
    cdef tuple slots
    cdef GroupRules rules
    # What `_copy_for` has returned, by its arguments.
    cdef dict copies

    def __init__(self, owner, signature):
        cdef int zero = 0
        self._signature, self._owner, self.copies = signature, owner, {}
        self.name, self.caller = signature.name, f"{signature.name}()"
        self.kernel, self.context = address_of(owner), address_of(signature.context)
        self.device = address_of(signature.device)
        self.slots = tuple([Slot(each, signature.constant_share) for each in signature.parameters])
        self.rules = GroupRules(signature.limits, signature.refusals)
        if signature.has_placeholder:
            check(api.SetKernelArg(self.kernel, 0, sizeof(zero), &zero), "clSetKernelArg")

    cdef CompiledKernel copy_for(self, PoolState state, tuple svm_positions):
        """Return the kernel for a pool's device, and for SVM in these parameters.

        NVIDIA goes on checking an SVM pointer after a buffer has taken its place, and refuses every
        launch of the kernel once that memory is freed.
        """
        if self.context != state.context:
            raise self.rules.refusals.other_context()
        key = <size_t>state.device, svm_positions
        if key not in self.copies:
            self.copies[key] = self._copy_for(state.engine())
        return self.copies[key]
