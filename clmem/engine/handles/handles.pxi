# A handle owns a block, is a view of one, or names foreign memory. Releasing it takes no lock.

cdef extern from *:
    """
    #define clmem_new(cls, args) ((PyTypeObject *)(cls))->tp_new((PyTypeObject *)(cls), args, NULL)
    """
    object new_instance "clmem_new" (object cls, tuple arguments)


# The collector must leave the fields alone: `__dealloc__` needs them.
@cython.no_gc_clear
cdef class Handle:
    """Pooled device memory. A context manager that releases it."""

    cdef object __weakref__
    # These keep the pool open.
    cdef readonly object _engine, _pool
    cdef PoolState state
    # Of the host arrays that it is read into.
    cdef Layout layout
    cdef Queue own_queue
    cdef object queue_wrapper
    cdef bint is_released
    # None for a view, for foreign memory, and for a buffer that has never held a byte.
    cdef DeviceBlock block
    # None in C order with no gaps. Else the elements lie within `span` bytes, of which `behind`
    # come before the first element, on account of negative strides.
    cdef tuple strides
    cdef int64_t span
    cdef int64_t behind
    # Of pitched memory, which a kernel takes with its gaps. Else 0.
    cdef int64_t pitch
    cdef ImageType image

    # A view lives as long as its parent has this layout, and starts this far into its contents.
    cdef Handle parent
    cdef Layout parent_layout
    cdef int64_t offset
    # Memory that the pool does not track. Whoever makes such a handle keeps that alive.
    cdef cl_mem foreign
    # Whether that is all of a pyopencl buffer, which has no shape.
    cdef bint is_raw
    # Whether it is check mode's own view, whose writes don't count as the user's.
    cdef bint is_inspector
    # Whether it shares its block with the handle that the block belongs to.
    cdef bint is_sharing
    # In check mode, once released: where it was allocated and released.
    cdef str release_note

    def __init__(self):
        raise ArgumentError(f"{type(self).__name__} objects come from a Pool's methods.")

    def __dealloc__(self):
        if self.block is not None:
            self.end()

    @property
    def shape(self):
        return self.layout.shape

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def dtype(self):
        return self.layout.dtype

    @property
    def size(self):
        """The number of elements."""
        return self.layout.nbytes // self.layout.itemsize

    @property
    def nbytes(self):
        return self.layout.nbytes

    @property
    def capacity_bytes(self):
        """The size of the block, a view's `nbytes`, or what a spilled one needs. 0 if released."""
        if not self.is_alive():
            return 0
        if self.block is None:
            return self.layout.nbytes
        return self.block.capacity or self.block.nbytes

    @property
    def queue(self):
        """The queue that calls use unless they are given another."""
        return self.queue_wrapper

    @cython.binding(True)
    def release(self):
        """Give the memory back, or end the view. Legal at any time; never waits or raises."""
        self.let_go()

    @cython.binding(True)
    def read(self, out=None, *, queue=None, wait_for=None):
        """Wait for the contents, and return them in `out` or in a new array."""
        return self._engine.read(self, out, queue, wait_for)

    def __enter__(self):
        require_alive(self)
        return self

    def __exit__(self, exception_type, exception, traceback):
        self.let_go()

    def __repr__(self):
        state = "" if self.is_alive() else ", released"
        return f"<clmem.{type(self).__name__} {self.layout}{state}>"

    def __reduce__(self):
        raise ArgumentError(
            "pickle cannot take device memory, since no pool would be there to load it into. "
            "Pickle what its read() gives."
        )

    # The names with an underscore are for the rest of clmem. Users' buffers inherit the others.

    @property
    def _is_alive(self):
        return self.is_alive()

    @property
    def _root(self):
        return self if self.parent is None else self.parent

    @property
    def _offset(self):
        return self.offset

    @property
    def _extent(self):
        return self.extent()

    @property
    def _pitch(self):
        return self.pitch

    @property
    def _image_type(self):
        return self.image

    @property
    def _is_strided(self):
        return self.is_strided()

    @property
    def _notes(self):
        cdef DeviceBlock block = self.live_block()
        return None if block is None else block.notes

    @_notes.setter
    def _notes(self, notes):
        cdef DeviceBlock block = self.live_block()
        if block is not None:
            block.notes = notes

    @property
    def _is_unwritten(self):
        cdef DeviceBlock block = self.live_block()
        return block is not None and not block.is_written

    def _geometry(self):
        require_alive(self)
        return self.geometry()

    def _element_bytes(self, value):
        cdef uint64_t packed = 0
        cdef size_t size = 0
        require_alive(self)
        if self.layout.is_scalar:
            size = pack_number(self.layout.element, value, &packed)
        return (<char *>&packed)[:size] if size else None

    cdef let_go(self):
        if self.state.is_checked and not self.is_released:
            self.release_note = self._engine.release_note(self)
        self.end()

    cdef release_with_note(self, str release_note):
        """Release it for the user, whose own lines would not explain that."""
        if not self.is_released:
            self.let_go()
            self.release_note = release_note

    cdef end(self):
        cdef DeviceBlock block = self.block
        self.is_released, self.block = True, None
        if block is not None:
            block.has_handle &= self.is_sharing
            self.state.returns.release(block)
        # A view no longer keeps its parent from being collected.
        self.parent = None

    cdef void adopt(self, DeviceBlock block) except *:
        """Become the owner of a block that was just handed out. Not under the lock."""
        self.block = block
        block.owner_type, block.owner_layout = type(self), self.layout
        if self.state.tracks:
            block.stack = capture_stack()

    cdef void share(self, DeviceBlock block) noexcept:
        """Become one more owner of a block. Needs the lock."""
        self.block, self.is_sharing = block, True
        block.owners += 1

    cdef set_form(self, int64_t pitch, ImageType image):
        self.pitch, self.image = pitch, image
        if pitch:
            shape = self.layout.shape
            self.strides = (*c_strides(shape[:-1], pitch), self.layout.itemsize)
            self.span = min(self.exact_extent(), MOST_BYTES + 1)

    cdef set_strides(self, tuple strides):
        """Keep them only if they leave gaps, or are not those of C order."""
        cdef int64_t extent, stride, packed = self.layout.itemsize
        self.span = packed
        for axis in reversed(range(len(strides) if self.layout.nbytes else 0)):
            extent, stride = self.layout.shape[axis], strides[axis]
            if extent > 1 and stride != packed:
                self.strides = strides
            self.span += (extent - 1) * abs(stride)
            self.behind += (extent - 1) * max(0, -stride)
            packed *= extent

    cdef void inspect(self, ImageType image, Queue queue) noexcept:
        """Make a view check mode's own."""
        self.is_inspector, self.image, self.own_queue = True, image, queue

    cdef set_layout(self, Layout layout):
        # A new object even for the same shape: views live only as long as the old one does.
        self.layout = layout.reshaped(layout.shape, layout.nbytes)
        if self.block is not None:
            self.block.owner_type, self.block.owner_layout = type(self), self.layout

    cdef trade_blocks(self, Handle other):
        """Take the block and layout of a spare handle, whose release then returns the old block."""
        self.block, other.block = other.block, self.block
        if self.block is not None and other.block is not None:
            self.block.stack = other.block.stack
        self.set_layout(other.layout)

    cdef bint is_alive(self) noexcept:
        cdef Handle parent = self.parent
        if self.is_released or self.state is None or self.state.is_closed:
            return False
        return parent is None or (not parent.is_released and parent.layout is self.parent_layout)

    cdef DeviceBlock present_block(self):
        """It stays the handle's for as long as the lock is held."""
        return self.block if self.parent is None else self.parent.block

    cdef DeviceBlock live_block(self):
        return self.present_block() if self.is_alive() else None

    cdef int64_t lowest(self) noexcept:
        """Return where in its block's contents the handle's span starts."""
        return self.offset - self.behind

    cdef int64_t extent(self) except -1:
        """Return how many bytes of its block the handle spans."""
        return self.layout.nbytes if self.strides is None else self.span

    cdef object exact_extent(self):
        shape = self.layout.shape
        if self.pitch:
            return math.prod(shape[:-1]) * self.pitch
        return math.prod(shape) * self.layout.itemsize

    cdef bint is_linear(self) noexcept:
        """Return whether a transfer can be cut into pieces at any byte."""
        return self.strides is None and self.image is None

    cdef bint is_strided(self) noexcept:
        """Return whether it has gaps, or an order, that a kernel does not expect."""
        return self.strides is not None and not self.pitch

    cdef tuple geometry(self):
        """Return the shape, the strides and the item size."""
        cdef Layout layout = self.layout
        return layout.shape, self.strides or layout.strides(), layout.itemsize

    cdef cl_mem present_memory(self) noexcept:
        """Return the driver's buffer or image, or NULL if there is none now."""
        cdef DeviceBlock block = self.present_block()
        if block is None:
            return self.foreign
        return NULL if block.memory is None else block.memory.mem

    cdef bint shares_block_with(self, Handle other) noexcept:
        if self.foreign != NULL or other.foreign != NULL:
            return self.present_memory() == other.present_memory()
        return self.present_block() is not None and self.present_block() is other.present_block()

    cdef bint span_meets(self, Handle other) noexcept:
        cdef int64_t end = min(self.lowest() + self.extent(), other.lowest() + other.extent())
        return max(self.lowest(), other.lowest()) < end

    cdef object dead_error(self, str subject):
        cdef Handle parent = self.parent
        if self.state is None:
            return ArgumentError(f"{type(self).__name__} objects come from a Pool's methods.")
        if parent is not None:
            if not parent.is_alive():
                return parent.dead_error(f"{subject or 'This'} is a view whose parent")
            return ReleasedError(
                f"{subject or 'This'} is a view of a buffer that was resized since. Slice it again."
            )
        subject = f"{subject or 'This ' + type(self).__name__.lower()}, {self.layout},"
        if self.state.is_closed:
            return ClosedHandleError(f"{subject} was released when its pool closed.")
        return ReleasedError(
            f"{subject} was released. Use it before release(), or inside its `with` block.\n"
            + (self.release_note or "Set CLMEM_CHECK=1 to see the line that released it.")
        )


cdef Handle new_handle(cls, engine, PoolState state, Layout layout, Queue queue, wrapper):
    """Return an instance of `cls`, a subclass of Handle, that has all but its block."""
    cdef Handle handle = new_instance(cls, ())
    handle._engine, handle.state, handle.layout = engine, state, layout
    handle.own_queue, handle.queue_wrapper, handle._pool = queue, wrapper, state.pool()
    return handle


cdef Handle new_view(cls, Handle source, Layout layout, int64_t offset):
    """`offset` counts from the start of the block's contents."""
    cdef Handle view = new_handle(
        cls, source._engine, source.state, layout, source.own_queue, source.queue_wrapper
    )
    require_alive(source)
    view.parent = source if source.parent is None else source.parent
    view.parent_layout, view.offset = view.parent.layout, offset
    view.is_inspector = source.is_inspector
    return view


cdef Handle new_foreign(PoolState state, cl_mem mem, int64_t offset, Layout layout):
    cdef Handle handle = new_handle(Handle, state.engine(), state, layout, state.main_queue, None)
    handle.foreign, handle.offset = mem, offset
    return handle


def foreign_array(PoolState state not None, array, memory):
    """Return a handle to the elements of a pyopencl array, which lie in the buffer `memory`."""
    cdef Layout layout = layout_of(array.shape, array.dtype)
    cdef Handle handle = new_foreign(state, address_of(memory), array.offset, layout)
    handle.set_strides(tuple([int(stride) for stride in array.strides]))
    return handle


cpdef require_alive(Handle handle, str subject=""):
    if not handle.is_alive():
        raise handle.dead_error(subject)


def are_alike(value, Handle handle not None):
    """Return whether both are live handles of one pool, shape and dtype."""
    if not isinstance(value, Handle):
        return False
    cdef Handle other = <Handle>value
    return (
        handle.is_alive() and other.is_alive() and handle.state is other.state
        and handle.layout.shape == other.layout.shape and handle.layout.dtype == other.layout.dtype
    )


def view_of(cls, Handle source not None, int64_t start, shape, dtype, tuple strides=None):
    """Return a view that begins `start` bytes into `source`. With no strides, it has no gaps."""
    cdef Layout layout = layout_of(shape, dtype)
    start = start if layout.nbytes else 0
    cdef Handle view = new_view(cls, source, layout, source.offset + start)
    if strides is not None:
        view.set_strides(strides)
    start = view.lowest() - source.lowest() if layout.nbytes else 0
    if not 0 <= start <= source.extent() - view.extent():
        raise ReleasedError("Another thread resized the buffer during this call.")
    return view
