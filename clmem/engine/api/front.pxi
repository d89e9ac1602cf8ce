# The methods of `Pool` and `Kernel` that every round calls. A Python frame costs too much.

cdef class PoolFront:
    """A base of `Pool`. `copy_kernel` gives clmem's copy of a ``pyopencl.Kernel``, or refuses."""

    cdef Engine engine
    cdef object buffer_type
    cdef object copy_kernel
    # None, unless the pool replaces the driver. Then it serves what the pool has no room for.
    cdef object driver_buffer

    def __init__(self, Engine engine not None, buffer_type, copy_kernel):
        self.engine, self.buffer_type = engine, buffer_type
        self.copy_kernel, engine.state.pool = copy_kernel, weakref.ref(self)

    def _replace_driver(self, driver_buffer):
        """From now on, lend memory that programs cannot tell from the driver's new memory."""
        self.driver_buffer, self.engine.state.allocator.replaces_driver = driver_buffer, True

    def __call__(self, nbytes):
        """Lend a real ``pyopencl.Buffer``, which returns when it is dropped or released."""
        if type(nbytes) is not int or nbytes < 0:
            nbytes = parse_size(nbytes, "nbytes")
        if self.driver_buffer is None:
            return lent_buffer(self.engine.lend(nbytes))
        try:
            memory = self.engine.lend(nbytes)
            self.engine.clear(memory)
            return lent_buffer(memory)
        except OutOfMemoryError:
            memory = None
        return self.driver_buffer(nbytes)

    @cython.binding(True)
    def apply(self, function, /, *args, **kwargs):
        """Call `function` with each buffer as a pyopencl array. Return its arrays as buffers."""
        cdef Application application = Application.__new__(Application)
        application.engine, application.buffer_type = self.engine, self.buffer_type
        return application.run(function, args, kwargs)

    @classmethod
    def __class_getitem__(cls, buffer_type):
        """For type checkers, which are told the class of the buffers."""
        return cls

    @cython.binding(True)
    def empty(self, shape, dtype, *, queue=None):
        """Return a buffer that may hold old data."""
        return self.engine.allocate(self.buffer_type, shape, dtype, queue)

    @cython.binding(True)
    def empty_like(self, prototype, dtype=None, *, queue=None):
        """Return `empty` of an array's shape and dtype, on its queue if it is this pool's."""
        cdef Handle handle
        if isinstance(prototype, Handle):
            handle = prototype
            require_alive(handle)
            if queue is None and handle.state is self.engine.state:
                queue = handle.queue_wrapper
            prototype = handle.layout
        elif not (cnp.PyArray_Check(prototype) or isinstance(prototype, PyopenclArray)):
            prototype = as_array(prototype, "empty_like()")
        dtype = prototype.dtype if dtype is None else dtype
        return self.engine.allocate(self.buffer_type, prototype.shape, dtype, queue)

    @cython.binding(True)
    def upload(self, array, dtype=None, *, queue=None):
        """Return a buffer with a copy of `array`, which is yours again on return."""
        return self.engine.upload(self.buffer_type, array, dtype, queue)

    @cython.binding(True)
    def run(
        self, kernel, global_size, *args, local_size=None, global_offset=None, round_up=False,
        queue=None, wait_for=None,
    ):
        """Launch `kernel` behind the earlier commands on its buffers, and return its event."""
        cdef PoolState state = self.engine.state
        cdef CompiledKernel own = self.own_kernel(kernel)
        cdef Launch launch = None
        try:
            launch = checked_launch(
                state, own, global_size, args, local_size, global_offset, round_up
            )
        except ArgumentError:
            # The types of a pyopencl kernel may have been declared since it was copied.
            if own is kernel or not self.has_new_types(kernel, own):
                raise
        if launch is None:
            own = self.own_kernel(kernel)
            launch = checked_launch(
                state, own, global_size, args, local_size, global_offset, round_up
            )
        return self.engine.launch(launch, queue, wait_for, True)

    cdef CompiledKernel own_kernel(self, kernel):
        if isinstance(kernel, CompiledKernel):
            return kernel
        cdef PoolState state = self.engine.state
        cdef dict copies = getattr(kernel, "_clmem_copies", None)
        own = None if copies is None else copies.get(<size_t>state.device)
        return self.copy_kernel(self.engine, kernel) if own is None else own

    cdef bint has_new_types(self, kernel, CompiledKernel old) except -1:
        new = self.copy_kernel(self.engine, kernel)
        return new._signature.declared_types != old._signature.declared_types


cdef class KernelFront(CompiledKernel):
    """A base of `Kernel`."""

    # The engine of the pool that built it. Weak, or a cached kernel would keep that pool's memory.
    cdef object builder

    def __init__(self, owner, signature, Engine builder not None):
        CompiledKernel.__init__(self, owner, signature)
        self.builder = builder.state.engine

    def __call__(
        self, global_size=None, *args, local_size=None, global_offset=None, round_up=False,
        queue=None, wait_for=None, **unknown,
    ):
        """Launch it behind the earlier commands on its buffers, in their pool."""
        if unknown:
            raise self.rules.refusals.unknown_keywords(unknown)
        cdef Engine engine = self.engine_for(args)
        cdef Launch launch = checked_launch(
            engine.state, self, global_size, args, local_size, global_offset, round_up
        )
        engine.launch(launch, queue, wait_for, False)

    cdef Engine engine_for(self, tuple args):
        """Return that of the first buffer, else of the first lent memory, else the builder."""
        cdef Lease lent
        for value in args:
            if isinstance(value, Handle) and (<Handle>value)._engine is not None:
                return (<Handle>value)._engine
        for value in args:
            memory = value.base_data if isinstance(value, PyopenclArray) else value
            lent = lease_in(memory) if isinstance(memory, PyopenclBuffer) else None
            if lent is not None and lent.is_alive():
                return lent._engine
        cdef Engine engine = self.builder()
        if engine is None or engine.state.is_closed:
            raise self.rules.refusals.no_pool()
        return engine
