# Checks a launch's arguments against the kernel's parameters, and puts them in the driver's terms.

cdef dict IMAGE_DIMENSIONS = {cl.mem_object_type.IMAGE2D: 2, cl.mem_object_type.IMAGE3D: 3}

# An argument that is not a handle, as `clSetKernelArg` takes it.
cdef struct Setting:
    cl_uint position
    size_t size
    # It may point to `packed`. For SVM it is the address itself, and for local memory NULL.
    const void *value
    uint64_t packed
    bint is_svm


cdef class HostArgument:
    """A host array that a launch passes through a pooled temporary.

    A subclass says with `_is_input` and `_is_output` which ways it is copied.
    """

    cdef object array

    def __init__(self, array):
        self.array = array


@cython.final
@cython.no_gc
cdef class HostArray:
    """A `HostArgument` that has been checked."""

    cdef Slot slot
    cdef cnp.ndarray array
    cdef bint is_input
    cdef bint is_output


@cython.no_gc
cdef class Arguments(Operation):
    """It has an operand for each argument that is memory. Each list is None until it is needed."""

    cdef readonly CompiledKernel kernel
    cdef Setting *settings
    cdef Py_ssize_t setting_count
    # Whether any operand is not all of a block.
    cdef bint has_views
    cdef int64_t local_bytes
    cdef tuple svm_positions
    # For each pyopencl array: its slot, the array, and the events that it had at the check.
    cdef list arrays
    cdef list host_arrays
    # What must live until the kernel ends, and what only until it is enqueued.
    cdef list keep
    cdef list held_briefly
    # The leases of its lent memory.
    cdef list lent

    def __dealloc__(self):
        PyMem_Free(self.settings)

    cdef add_all(self, tuple values):
        """Check them, which changes nothing outside this object."""
        cdef tuple slots = self.kernel.slots
        cdef Py_ssize_t position, count = len(slots)
        if len(values) != count:
            raise self.kernel.rules.refusals.other_argument_count(len(values))
        self.settings = <Setting *>PyMem_Malloc(count * sizeof(Setting))
        if self.settings == NULL:
            raise MemoryError
        for position in range(count):
            slot, value = <Slot>slots[position], values[position]
            if slot.takes < TAKES_VALUE or not self.add_number(slot, value):
                self.add(slot, value)

    cdef bint add_number(self, Slot slot, value) except -1:
        """Return whether it is an ordinary number, which needs no other step."""
        cdef Setting *setting = self.settings + self.setting_count
        cdef Element element = slot.value_type.direct_element
        cdef size_t size = pack_number(element, value, &setting.packed) if element else 0
        if size:
            self.add_setting(slot, size, &setting.packed)
        return size != 0

    cdef add(self, Slot slot, value):
        if slot.takes != TAKES_VALUE and isinstance(value, Handle):
            self.add_handle(slot, <Handle>value)
        elif slot.takes == TAKES_VALUE or (
            slot.takes == TAKES_ANYTHING and scalar_dtype(value) is not None
        ):
            self.add_value(slot, value)
        elif isinstance(value, LocalMemory):
            self.add_local_memory(slot, value)
        elif isinstance(value, HostArgument):
            self.add_host_array(slot, <HostArgument>value)
        elif isinstance(value, PyopenclArray):
            self.add_device_array(slot, value)
        elif isinstance(value, PyopenclImage):
            self.check_image(slot, value, IMAGE_DIMENSIONS.get(value.type, 0))
            self.add_object(slot, self.held(slot, value))
        elif value is None or isinstance(value, (MemoryHolder, SvmPointer)):
            slot.require(TAKES_POINTER, value)
            if isinstance(value, SvmArray):
                check_svm_array(slot, value.mem)
            self.add_whole_memory(slot, value)
        elif isinstance(value, Sampler):
            slot.require(TAKES_SAMPLER, value)
            self.require_context(slot, address_of(value.context))
            self.hold(slot, value)
            self.add_object(slot, address_of(value))
        elif slot.takes == TAKES_ANYTHING and not cnp.PyArray_Check(value):
            self.add_value(slot, value)
        else:
            raise slot.refusals.other_kind(value)

    cdef Setting *add_setting(self, Slot slot, size_t size, const void *value) noexcept:
        cdef Setting *setting = self.settings + self.setting_count
        setting.position, setting.size, setting.value = slot.position, size, value
        setting.is_svm = False
        self.setting_count += 1
        return setting

    cdef void add_object(self, Slot slot, void *address) noexcept:
        """Pass a driver's object that the pool does not track, or NULL."""
        cdef Setting *setting = self.add_setting(slot, sizeof(address), NULL)
        memcpy(&setting.packed, &address, sizeof(address))
        setting.value = &setting.packed

    cdef add_operand(self, Slot slot, Handle handle):
        self.use(handle, handle.layout, slot.is_written, slot.label).position = slot.position
        self.has_views |= handle.block is None

    cdef add_value(self, Slot slot, value):
        cdef bytes packed = slot.value_type.pack(value)
        self.held_briefly = with_item(self.held_briefly, packed)
        self.add_setting(slot, len(packed), <const char *>packed)

    cdef add_local_memory(self, Slot slot, value):
        slot.require(TAKES_LOCAL, value)
        cdef size_t nbytes = value.size, most = self.kernel.rules.most_local_bytes
        if not 0 < nbytes <= most:
            raise slot.refusals.bad_local_size(nbytes, most)
        self.local_bytes += nbytes
        self.add_setting(slot, nbytes, NULL)

    cdef add_handle(self, Slot slot, Handle handle):
        if handle.image is not None:
            self.check_image(slot, handle, handle.image.dimensions)
        elif slot.takes != TAKES_ANYTHING:
            slot.require(TAKES_POINTER, handle)
            slot.check_buffer(handle)
        if handle.state is not self.state:
            raise slot.refusals.other_pool()
        if not handle.is_alive():
            raise handle.dead_error(slot.label)
        self.add_operand(slot, handle)

    cdef check_image(self, Slot slot, image, int dimensions):
        slot.require(TAKES_IMAGE, image)
        if slot.takes == TAKES_IMAGE and dimensions and dimensions != slot.image_dimensions:
            raise slot.refusals.other_image(image, dimensions)

    cdef add_host_array(self, Slot slot, HostArgument given):
        cdef HostArray host = HostArray.__new__(HostArray), earlier
        slot.require(TAKES_POINTER, given)
        host.is_input, host.is_output = given._is_input, given._is_output
        array, caller = given.array, f"{slot.label}: {type(given).__name__}()"
        if not host.is_output:
            array = as_array(array, caller)
        elif not (cnp.PyArray_Check(array) and cnp.PyArray_ISWRITEABLE(array)):
            raise slot.refusals.output_not_writable(given)
        elif not (slot.is_written or host.is_input):
            raise slot.refusals.output_is_const()
        require_unmasked(array, caller)
        host.slot, host.array = slot, array
        slot.check_elements(array.dtype, array.shape, False)
        layout_like(host.array)  # It refuses what no buffer can hold.
        for earlier in self.host_arrays or ():
            if host.is_output and earlier.is_output and np.shares_memory(earlier.array, array):
                raise slot.refusals.outputs_overlap(earlier.slot.position)
        self.host_arrays = with_item(self.host_arrays, host)

    cdef add_device_array(self, Slot slot, array):
        slot.require(TAKES_POINTER, array)
        if not array.flags.c_contiguous:
            raise slot.refusals.array_not_contiguous()
        memory, dtype, size, offset = array.base_data, array.dtype, array.size, array.offset
        slot.check_elements(dtype, tuple(array.shape), False)
        self.arrays = with_item(self.arrays, (slot, array, list(array.events)))
        if self.keep is None:
            self.keep = []
        if size and (type(memory) is PyopenclBuffer or not isinstance(memory, SvmPointer)):
            mem = self.held(slot, memory)
            self.add_operand(slot, new_foreign(self.state, mem, offset, layout_of(size, dtype)))
        elif size and offset:
            raise slot.refusals.offset_into_svm()
        else:
            self.add_whole_memory(slot, memory)

    cdef add_whole_memory(self, Slot slot, memory):
        cdef size_t size = 0
        if memory is None:
            self.add_object(slot, NULL)
            return
        if isinstance(memory, SvmPointer):
            self.hold(slot, memory)
            self.svm_positions = (*(self.svm_positions or ()), slot.position)
            self.add_setting(slot, 0, <void *><size_t>memory.svm_ptr).is_svm = True
            return
        cdef cl_mem mem = self.held(slot, memory)
        query_memory(mem, MEM_SIZE, sizeof(size), &size)
        cdef Lease lent = lease_in(memory)
        if lent is not None:
            # One of size zero is a real buffer all the same.
            size = lent.shown_size or 1
        cdef Handle whole = new_foreign(self.state, mem, 0, layout_of(size, BYTE))
        whole.is_raw = True
        self.add_operand(slot, whole)

    cdef cl_mem held(self, Slot slot, memory) except? NULL:
        """Hold a pyopencl buffer or image, and return the driver's."""
        cdef cl_context context = NULL
        self.hold(slot, memory)
        cdef cl_mem mem = address_of(memory)
        query_memory(mem, MEM_CONTEXT, sizeof(context), &context)
        self.require_context(slot, context)
        return mem

    cdef require_context(self, Slot slot, cl_context context):
        if context != self.state.context:
            raise slot.refusals.other_context()

    cdef hold(self, Slot slot, value):
        if self.keep is None:
            self.keep = []
        lent = hold_foreign(self.state, value, slot.label, self.keep)
        if lent is not None:
            self.lent = with_item(self.lent, lent)


cdef list with_item(list items, item):
    if items is None:
        return [item]
    items.append(item)
    return items


cdef check_svm_array(Slot slot, memory):
    """Bare bytes have no dtype to be judged by."""
    if cnp.PyArray_Check(memory):
        require_unmasked(memory, slot.label)
        if not cnp.PyArray_IS_C_CONTIGUOUS(memory):
            raise slot.refusals.svm_in_fortran_order()
        slot.check_elements(memory.dtype, memory.shape, False)
